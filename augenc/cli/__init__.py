"""The `augenc` command: its groups of subcommands, and how it ends.

Subcommands import their work late, so that `--help` does not wait for torch.
"""

import io
import os
import re
import sys
from typing import Any

import click

import augenc
from augenc.cli import commands, plugins, terminal
from augenc.cli.allocator import collect_less_often, keep_freed_memory
from augenc.errors import AugencError

# In the order of the manual.
GROUPS: dict[str, tuple[click.Command, ...]] = {
    "A first run": (commands.demo, commands.fit, commands.predict, commands.init, commands.pretrain, commands.evaluate),
    "Label": (commands.suggest, commands.audit),
    "Look at data and runs": (commands.inspect, commands.preview, commands.bench, commands.report),
    "Train and use a model": (commands.train, commands.embed, commands.search, commands.export),
    "Compare": (commands.ablate, commands.select, commands.study),
    "Plugins": (plugins.list_plugins, plugins.new_plugin, plugins.check_plugin, plugins.schema),
}
ON_SEVERAL_RANKS = ("pretrain", "train", "evaluate", "fit", "embed", "predict")


class Commands(click.Group):
    """Lists the subcommands by group, and ends a user's mistake with one message."""

    def main(self, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has cp1252, which lacks α and →
            sys.stdout.reconfigure(errors="backslashreplace")
        return super().main(*arguments, **keywords)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, members in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:{width}}", each.get_short_help_str(120)) for each in members])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with terminal.reporting() if os.environ.get("RANK", "0") == "0" else terminal.silenced():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (AugencError, OSError) as error:
            if os.environ.get("AUGENC_DEBUG"):
                raise
            raise click.ClickException(terminal.printable(self._with_flag(ctx, str(error)))) from None
        except KeyboardInterrupt as stop:
            click.echo(str(stop) or "Stopped.", err=True)
            ctx.exit(130)

    def _with_flag(self, ctx: click.Context, message: str) -> str:
        """Where a message asks for a key of the config, say how to give one to a command that has no config."""
        is_asked = re.search(r"\bdata\.\w+ = ", message) and "--set" not in message
        command = self.commands.get(ctx.invoked_subcommand or "")
        if is_asked and command and any(each.name == "overrides" for each in command.params):
            return f"{message}\nOn the command line, write --set 'data.KEY=VALUE', with no quotes around the value."
        return message


@click.group(
    "augenc",
    cls=Commands,
    commands=[command for members in GROUPS.values() for command in members],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(augenc.__version__, prog_name="augenc")
@click.pass_context
def main(ctx: click.Context) -> None:
    """The best model from many files and few labels, by self-supervised pre-training with augmentation encodings.

    Begin with `augenc fit DATA --out MODEL`. It writes a model: a folder to hand over and predict with. `pretrain` and
    `train` write a run: a folder to resume, score and compare.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and ctx.invoked_subcommand not in ON_SEVERAL_RANKS:
        raise AugencError(
            f"Only {', '.join(ON_SEVERAL_RANKS)} run on several ranks. Start {ctx.invoked_subcommand} without torchrun."
        )
    keep_freed_memory()
    collect_less_often()
