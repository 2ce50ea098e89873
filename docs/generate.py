"""An MkDocs hook that writes the option tables from the code, in place of `<!-- options: WHAT -->`."""

import json
import re

from mkdocs.exceptions import PluginError

import augenc
from augenc.authoring.conformance import CHECKS
from augenc.config import models
from augenc.plugin.listing import option_rows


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


def on_page_content(html, page, **_):
    if re.search(r"--8 ?&lt;", html):
        raise PluginError(f"{page.file.src_uri} shows an include line in place of its file.")


def on_page_markdown(markdown, **_):
    def fill(match):
        if match[1] == "checks":
            return "\n\n".join(map(checks, CHECKS))
        return plugins(match[1]) if match[1].islower() else table(option_rows(getattr(models, match[1])))

    return re.sub(r"<!-- options: (\w+) -->", fill, markdown)
