import logging

from augenc.data.corpus import Dataset
from augenc.data.splits import SPLIT_NAMES, parse_split
from augenc.data.tables import Spellings, open_table
from augenc.errors import AugencError
from augenc.modalities.media.dataset import Item, MediaDataset
from augenc.plugin.hooks import hookimpl

log = logging.getLogger("augenc")


class Manifest(MediaDataset):
    """A CSV with a `path` column, and optionally `label`, `split` and `subject`. Paths are relative to the CSV."""

    name = "manifest"

    def items(self) -> list[Item]:
        if self.path.is_dir():
            raise AugencError(f'data.path: {self.path} is a folder. Name the CSV in it, or use data.kind = "folder".')
        table = open_table(self.path, ["path"])
        for column, name in table.near_misses("path", "label", "split", "subject"):
            log.warning(f"{self.path}: the column '{column}' is not used. If it is the {name}, rename it to '{name}'.")
        rows = [(line, dict(zip(table.columns, cells, strict=True))) for line, cells in table.rows()]
        labels, subjects = (
            Spellings().unify([row.get(key, "") for _, row in rows], self.path) for key in ("label", "subject")
        )
        items = []
        for (line, row), label, subject in zip(rows, labels, subjects, strict=True):
            where = f"{self.path}, line {line}"
            if not row["path"]:
                raise AugencError(f"{where}: the path is empty. Fill it in, or remove the row.")
            if row.get("split") == "" and (label.lower() in SPLIT_NAMES or subject.lower() in SPLIT_NAMES):
                raise AugencError(f"{where}: the split is in another column, so a cell is missing. Add it, if empty.")
            path = self.path.parent / row["path"].replace("\\", "/")
            items.append(Item(path, label or None, parse_split(row.get("split", ""), where), subject))
        return items


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Manifest]
