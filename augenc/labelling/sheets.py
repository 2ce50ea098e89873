"""The two files that `suggest` and `audit` write: a list, and a page on which to label."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from augenc.config.models import Config
from augenc.data.samples import Samples
from augenc.data.target import Target
from augenc.errors import AugencError
from augenc.files import PathLike, write_csv
from augenc.inference.prediction import as_table
from augenc.labelling.pool import Origin, Row
from augenc.outputs import claim_output
from augenc.plugin.component import InputSpec
from augenc.report.page import require_page_name, write_page
from augenc.report.pictures import sample_pictures
from augenc.runs.run import Run

MOST_ON_A_PAGE = 1000


class Sheets:
    """Claims both files before the work, and writes them after it."""

    def __init__(
        self, out: PathLike | None, page: PathLike | None, force: bool, origin: Origin, lists: Sequence[Path]
    ) -> None:
        if out is not None and Path(out).suffix.lower() != ".csv":
            raise AugencError(f"{out} is not a .csv file. Give --out a name such as labels.csv.")
        if page is not None:
            require_page_name(page)
        self.out, self.page, self.force = out, page, force
        self.inputs = [*lists, *(each for each in (origin.source, origin.data) if isinstance(each, str | os.PathLike))]
        self.claim()

    def claim(self, *sources: Config | Run) -> None:
        files = (file for file in (self.out, self.page) if file is not None)
        self.outputs = {file: claim_output(file, self.force, self.inputs, sources) for file in files}

    def write(
        self,
        rows: Sequence[Row],
        samples: Samples,
        spec: InputSpec,
        target: Target,
        title: str,
        shown: Sequence[Row] = (),
    ) -> None:
        """List the `rows`. The page has the `samples`, whose rows are those `shown`, or else all."""
        if self.out is not None:
            with self.outputs[self.out].writing() as scratch:
                write_csv(scratch, as_table(rows))
        if self.page is not None:
            shown = shown or rows
            # The browser keeps the work under this key, so another page never takes it for its own.
            key = hashlib.blake2b(json.dumps([title, shown]).encode(), digest_size=8).hexdigest()
            items = [row | {"picture": url} for row, url in zip(shown, sample_pictures(samples, spec), strict=True)]
            name = f"{Path(self.page).stem}-labels.csv"
            task = {"key": key, "items": items, "classes": list(target.names), "entry": target.entry, "file": name}
            write_page(self.outputs[self.page], __package__, title=title, task=task)
