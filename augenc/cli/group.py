"""The `augenc` command, and how it ends."""

import io
import os
import sys
from typing import Any

import click

import augenc
from augenc.cli import terminal
from augenc.cli.allocator import collect_less_often, keep_freed_memory
from augenc.errors import AugencError

ON_SEVERAL_RANKS = ("pretrain", "train", "evaluate")


class Commands(click.Group):
    def main(self, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has cp1252, which lacks α and →
            sys.stdout.reconfigure(errors="backslashreplace")
        return super().main(*arguments, **keywords)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with terminal.reporting() if os.environ.get("RANK", "0") == "0" else terminal.silenced():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (AugencError, OSError) as error:
            if os.environ.get("AUGENC_DEBUG"):
                raise
            raise click.ClickException(terminal.printable(str(error))) from None
        except KeyboardInterrupt as stop:
            click.echo(str(stop) or "Stopped.", err=True)
            ctx.exit(130)


@click.group("augenc", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(augenc.__version__, prog_name="augenc")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Self-supervised pre-training with composable augmentation encodings."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and ctx.invoked_subcommand not in ON_SEVERAL_RANKS:
        raise AugencError(
            f"Only {', '.join(ON_SEVERAL_RANKS)} run on several ranks. Start {ctx.invoked_subcommand} without torchrun."
        )
    keep_freed_memory()
    collect_less_often()
