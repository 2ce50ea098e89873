"""Fill each `<!-- from: SOURCE -->` … `<!-- end -->` of the pages from the code, so that they also read unbuilt.

python docs/generate.py           # rewrites them, and draws the gallery's missing pictures
python docs/generate.py --check   # fails if one is out of date
"""

import ast
import json
import re
import sys
from pathlib import Path

import click
import gallery
import signatures

import augenc
from augenc.authoring.conformance import CHECKS
from augenc.cli import main
from augenc.config import models
from augenc.config.schema import option_rows

DOCS = Path(__file__).parent
REGION = re.compile(r"(<!-- from: (\w+) ?([^\n]*?) -->\n).*?(<!-- end -->)", re.DOTALL)
LANGUAGES = {".py": "python", ".toml": "toml", ".sh": "sh"}


def table(rows):
    def default(row):
        return "required" if row["required"] else "" if row["default"] is None else f"`{json.dumps(row['default'])}`"

    lines = [f"| `{row['key']}` | {default(row)} | {row['description']} |" for row in rows]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *lines]) if rows else "It has no options."


def plugins(kind):
    sections, first_with = [], {}
    for row in augenc.list_plugins(kind=kind):
        if row["package"] != "augenc":
            continue
        (plugin,) = augenc.list_plugins(row["name"], kind)
        facts = f"For {', '.join(plugin['modalities'])}."
        if plugin["stage"]:
            facts += f" Stage: {plugin['stage']}. Default `p`: {plugin['p']:g}."
        # Data sets share most of their keys; each is listed once, where it first appears.
        sharing = {first_with.setdefault(str(option), row["name"]) for option in plugin["options"]} - {row["name"]}
        own = [option for option in plugin["options"] if first_with[str(option)] == row["name"]]
        if kind == "datasets" and sharing:
            body = f"It shares its other keys with {', '.join(f'`{name}`' for name in sorted(sharing))}."
            body = f"{table(own)}\n\n{body}" if own else body.replace("other ", "")
        else:
            body = table(plugin["options"])
        sections.append(f"### `{row['name']}`\n\n{plugin['summary']} {facts}\n\n{body}")
    return "\n\n".join(sections)


def checks(kind):
    title = kind.replace("datasets", "data sets")
    rows = (f"| `{name}` | {check.__doc__} |" for name, check in CHECKS[kind].items())
    return "\n".join([f"### Checks of {title}", "", "| Check | Passes if |", "|---|---|", *rows])


def options(what):
    if what == "checks":
        return "\n\n".join(map(checks, CHECKS))
    return plugins(what) if what.islower() else table(option_rows(getattr(models, what)))


def file(place):
    """`PATH`; `PATH:FIRST:LAST` for some lines; `PATH::CLASS`; or `PATH::CLASS:METHOD` for its start, up to that."""
    path, *span = place.split(":")
    source = (DOCS.parent / path).read_text(encoding="utf-8")
    lines = source.splitlines()
    if span and not span[0]:
        (node,) = (each for each in ast.parse(source).body if getattr(each, "name", "") == span[1])
        ends = [each.lineno - 2 for each in node.body if [getattr(each, "name", "")] == span[2:]]
        span = [node.lineno, ends[0] if span[2:] else node.end_lineno]
    text = "\n".join(lines[int(span[0]) - 1 : int(span[1])] if span else lines)
    return f"```{language}\n{text}\n```" if (language := LANGUAGES.get(Path(path).suffix)) else text


def commands(_):
    sections = []
    for name, command in main.commands.items():
        context = click.Context(command, info_name=f"augenc {name}")
        records = [each.get_help_record(context) for each in command.params if isinstance(each, click.Option)]
        rows = [
            "| `{}` | {} |".format(*(" ".join(cell.split()).replace("|", r"\|") for cell in row)) for row in records
        ]
        usage = f"`augenc {name} {' '.join(command.collect_usage_pieces(context))}`"
        listed = ["\n".join(["| Option | Meaning |", "|---|---|", *rows])] if rows else []
        sections += [f"## {name}", " ".join(command.help.split()), usage, *listed]
    return "\n\n".join(sections)


SOURCES = {"options": options, "file": file, "commands": commands, "python": signatures.sections}
SOURCES["gallery"] = gallery.sections


if __name__ == "__main__":
    is_check, stale = "--check" in sys.argv, []
    for page in sorted(DOCS.rglob("*.md")):
        old = page.read_text(encoding="utf-8")
        new = REGION.sub(lambda found: f"{found[1]}\n{SOURCES[found[2]](found[3])}\n\n{found[4]}", old)
        if new != old and is_check:
            stale.append(page.name)
        elif new != old:
            page.write_text(new, encoding="utf-8")
    if stale:
        sys.exit(f"Out of date: {', '.join(stale)}. Run `python docs/generate.py`.")
    if not is_check:
        gallery.draw_missing(DOCS / "reference")
