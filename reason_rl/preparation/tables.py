"""Source rows with our columns beside them, in Parquet and JSON lines. No source cell is lost or retyped."""

import json
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from reason_rl.problems.files import Row
from reason_rl.problems.prepared import JSON_CELLS
from reason_rl.storage import atomic_path

_PLAIN_TYPES = (str, int, float, bool)


def column_names(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def renamed_columns(source_names: Collection[str], added_names: Collection[str]) -> dict[str, str]:
    """A new name for each source column that has one of ours."""
    renamed: dict[str, str] = {}
    for name in added_names:
        if name in source_names:
            new_name = f"source_{name}"
            while new_name in source_names:
                new_name = f"source_{new_name}"
            renamed[name] = new_name
    return renamed


def _exact_array(cells: list[Any]) -> Any:
    """The column in its own type, or None where Parquet would refuse it or give back something else."""
    try:
        array = pa.array(cells)
        kinds = set(map(type, cells)) - {type(None)}
        if len(kinds) == 1 and kinds.pop() in _PLAIN_TYPES:
            return array
        # Arrow fills in missing keys, reorders them and widens numbers, and Parquet has no empty object.
        return array if "struct<>" not in str(array.type) and repr(array.to_pylist()) == repr(cells) else None
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
        return None


def _is_text(cell: Any) -> bool:
    return isinstance(cell, str) and (cell.isascii() or cell.encode(errors="ignore").decode() == cell)


def write_parquet(path: Path, rows: Sequence[Row], added: Sequence[Row], renamed: dict[str, str]) -> None:
    columns = {}
    json_cells: list[list[str]] = [[] for _ in rows]
    for source_name in column_names(rows):
        name = renamed.get(source_name, source_name)
        cells = [row.get(source_name) for row in rows]
        array = _exact_array(cells)
        if array is None:
            for position, cell in enumerate(cells):
                if cell is not None and not _is_text(cell):
                    cells[position] = json.dumps(cell, default=str)
                    json_cells[position].append(name)
            array = pa.array(cells, pa.string())
        columns[name] = array
    for name in column_names(added):
        kind = pa.list_(pa.int32()) if name.endswith("lengths") else None
        columns[name] = pa.array([row[name] for row in added], kind)
    if any(json_cells):
        columns[JSON_CELLS] = pa.array(json_cells, pa.list_(pa.string()))
    with atomic_path(path) as scratch:
        pq.write_table(pa.table(columns), scratch, row_group_size=10_000)
