import logging
from difflib import get_close_matches

from augenc.data.corpus import Dataset
from augenc.data.media import Item, MediaDataset
from augenc.data.splits import parse_split
from augenc.data.tables import Spellings, Table, open_table
from augenc.errors import AugencError
from augenc.plugin.hooks import hookimpl

log = logging.getLogger("augenc")

SYNONYMS = {
    "label": ("class", "category", "target"),
    "split": ("set", "subset"),
    "subject": ("person", "user", "participant"),
}


def _warn_of_near_misses(table: Table) -> None:
    for column in set(table.columns) - {"path", *SYNONYMS}:
        for name in SYNONYMS.keys() - set(table.columns):
            if get_close_matches(column.removesuffix("_id").removesuffix("_name"), [name, *SYNONYMS[name]], cutoff=0.8):
                log.warning(
                    f"{table.path}: the column '{column}' is not used. If it is the {name}, rename it to '{name}'."
                )


class Manifest(MediaDataset):
    """A CSV with a `path` column, and optionally `label`, `split` and `subject`. Paths are relative to the CSV."""

    name = "manifest"

    def items(self) -> list[Item]:
        if self.path.is_dir():
            raise AugencError(f'data.path: {self.path} is a folder. Name the CSV in it, or use data.kind = "folder".')
        table = open_table(self.path, ["path"])
        _warn_of_near_misses(table)
        rows = [(line, dict(zip(table.columns, cells, strict=True))) for line, cells in table.rows()]
        labels, subjects = (
            Spellings().unify([row.get(key, "") for _, row in rows], self.path) for key in ("label", "subject")
        )
        items = []
        for (line, row), label, subject in zip(rows, labels, subjects, strict=True):
            where = f"{self.path}, line {line}"
            if not row["path"]:
                raise AugencError(f"{where}: the path is empty. Fill it in, or remove the row.")
            path = self.path.parent / row["path"].replace("\\", "/")
            items.append(Item(path, label or None, parse_split(row.get("split", ""), where), subject))
        return items


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Manifest]
