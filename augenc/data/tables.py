# SHIM
from dataclasses import dataclass
from pathlib import Path

from augenc.setup.headers import HEADER_WITHIN as HEADER_WITHIN
from augenc.setup.headers import SEPARATORS as SEPARATORS
from augenc.setup.headers import named_table
from augenc.setup.names import SYNONYMS as SYNONYMS
from augenc.setup.names import Spellings as Spellings
from augenc.setup.names import near_misses
from augenc.setup.names import printable as printable
from augenc.table_files import COLUMNAR_SUFFIXES as COLUMNAR_SUFFIXES
from augenc.table_files import TEXT_SUFFIXES as TEXT_SUFFIXES
from augenc.table_files import TYPED_SUFFIXES as TYPED_SUFFIXES
from augenc.table_files import UNREAD_SUFFIXES as UNREAD_SUFFIXES
from augenc.table_files import as_text as as_text
from augenc.table_files import column_name as column_name
from augenc.table_files import reading as reading
from augenc.table_files import split_line as split_line
from augenc.table_files import typed_frames as typed_frames

open_table = named_table


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    separator: str
    header_line: int
    body: str

    def near_misses(self, *wanted):
        return near_misses(self.columns, *wanted)
