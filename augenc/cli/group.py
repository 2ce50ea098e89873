"""The `augenc` command, and how it ends."""

import os
from typing import Any

import click

import augenc
from augenc.cli import terminal
from augenc.errors import AugencError


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with terminal.reporting():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (AugencError, OSError) as error:
            if os.environ.get("AUGENC_DEBUG"):
                raise
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt as stop:
            click.echo(str(stop) or "Stopped.", err=True)
            ctx.exit(130)


@click.group("augenc", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(augenc.__version__, prog_name="augenc")
def main() -> None:
    """Self-supervised pre-training with composable augmentation encodings."""
