"""Argument parsing and terminal output. Commands import their work late, so that `--help` is instant."""

from augenc.cli import experiments, models, plugins, runs, search
from augenc.cli.group import main

for command in (*plugins.COMMANDS, *runs.COMMANDS, *models.COMMANDS, *search.COMMANDS, *experiments.COMMANDS):
    main.add_command(command)

__all__ = ["main"]
