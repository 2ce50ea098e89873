from augenc.data.corpus import Dataset
from augenc.data.media import Item, MediaDataset
from augenc.data.splits import parse_split
from augenc.data.tables import open_table
from augenc.errors import AugencError
from augenc.plugin.hooks import hookimpl


class Manifest(MediaDataset):
    """A CSV with a `path` column, and optionally `label`, `split` and `subject`. Paths are relative to the CSV."""

    name = "manifest"

    def items(self) -> list[Item]:
        if self.path.is_dir():
            raise AugencError(f'data.path: {self.path} is a folder. Name the CSV in it, or use data.kind = "folder".')
        table = open_table(self.path, ["path"])
        items = []
        for line, cells in table.rows():
            row, where = dict(zip(table.columns, cells, strict=True)), f"{self.path}, line {line}"
            if not row["path"]:
                raise AugencError(f"{where}: the path is empty. Fill it in, or remove the row.")
            path = self.path.parent / row["path"].replace("\\", "/")
            split = parse_split(row.get("split", ""), where)
            items.append(Item(path, row.get("label") or None, split, row.get("subject", "")))
        return items


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Manifest]
