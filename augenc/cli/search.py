"""The command that finds similar files and moments."""

from typing import Any

import click

import augenc
from augenc.cli import options
from augenc.cli.terminal import answer, print_table


@click.command()
@options.run
@click.argument("query", type=options.PATH)
@click.option("--in", "data", required=True, multiple=True, type=options.PATH, help="Where to look. Repeatable.")
@click.option("--top", default=10, show_default=True, help="The most hits to show.")
@click.option("--start", type=float, help="Use the query from this second on.")
@click.option("--end", type=float, help="Use the query up to this second.")
@click.option("--hop", type=float, help="Seconds between the moments of a long file.")
@click.option("--sheet", type=options.PATH, help="A picture to write, with the query and the hits.")
@options.force
@options.source_rate
@options.time_unit
@options.device
@options.plugins
@options.as_json
def search(as_json: bool, **arguments: Any) -> None:
    """Find the files, or moments in long files, most like a query."""

    def show(hits: list[dict[str, Any]]) -> None:
        keys = ["similarity", "path", *(["start", "end"] if any("start" in hit for hit in hits) else [])]
        print_table(keys, ([hit.get(key) for key in keys] for hit in hits))

    answer(lambda: augenc.search(**arguments), as_json, show)


COMMANDS = (search,)
