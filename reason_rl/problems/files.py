"""Streams the rows of one data file. Text formats get no type inference, so `025` and `1.10` stay as written."""

import csv
import gzip
import json
import re
import shutil
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from reason_rl.errors import UserError, first_line
from reason_rl.storage import text_encoding

Row = dict[str, Any]
PlacedRows = Iterator[tuple[str, Row]]  # each row after its place, as in "train.csv line 7"

SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
_CHUNK = 1 << 20
_LINES_ABOVE_HEADER = 30
_BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff\x1a\0]+|(?:#|//|```)[^\n]*)*")


class SpelledFloat(float):
    """A JSON number that Python would print otherwise, such as `1.10` or `1e3`."""

    spelling: str


def _parse_float(text: str) -> float:
    if repr(value := float(text)) == text:
        return value
    spelled = SpelledFloat(value)
    spelled.spelling = text
    return spelled


def _parse_int(text: str) -> int | str:
    return int(text) if len(text) < 4000 else text  # Python refuses to convert longer ones


_DECODER = json.JSONDecoder(parse_float=_parse_float, parse_int=_parse_int, strict=False)


def data_suffix(name: str) -> str:
    """The format that a file's name promises, or nothing."""
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    return suffix if suffix in SUFFIXES else ""


def plain_name(column: str) -> str:
    """`Ground Truth` and `ground_truth` are one name."""
    return re.sub(r"[\s_-]+", "_", column.strip().lower())


def numbered(rows: Iterable[Row], place: str) -> PlacedRows:
    return ((f"{place} row {number}", row) for number, row in enumerate(rows, 1))


def arrow_rows(batches: Iterable[Any]) -> Iterator[Row]:
    import pyarrow as pa

    for batch in batches:
        for index, field in enumerate(batch.schema):
            if pa.types.is_float32(field.type):  # widened directly, 0.1 would become 0.10000000149
                batch = batch.set_column(index, field.name, batch.column(index).cast(pa.string()).cast(pa.float64()))
        yield from batch.to_pylist()


def file_rows(path: Path, usual_columns: Collection[str] = ()) -> PlacedRows:
    """`usual_columns` tell a table's header from the title lines above it."""
    try:
        with path.open("rb") as file:
            packed = file.read(2) == b"\x1f\x8b"
        if packed:
            with gzip.open(path) as archive, tempfile.NamedTemporaryFile() as unpacked:
                shutil.copyfileobj(archive, unpacked)
                unpacked.flush()
                yield from _unpacked_rows(Path(unpacked.name), str(path), usual_columns)
        else:
            yield from _unpacked_rows(path, str(path), usual_columns)
    except UnicodeError:
        raise UserError(f"{path} is not text in a known encoding. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} can't be read: {first_line(error)}. Check the file, or copy it again.") from None


def _unpacked_rows(path: Path, place: str, usual_columns: Collection[str]) -> PlacedRows:
    with path.open("rb") as binary:
        head = binary.read(64)
    suffix = data_suffix(place)
    if head.startswith(b"version https://git-lfs"):
        raise UserError(f"{place} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{place} is a workbook or a zip archive. Save it as CSV, or unpack it.")
    if head.startswith(b"PAR1") or suffix == ".parquet":
        yield from numbered(_parquet_rows(path, place), place)
        return
    with path.open(encoding=text_encoding(path)) as file:
        opens_as_json = re.match(r'[\s\ufeff]*(\[\s*)?\{\s*"', file.read(4096))
        file.seek(0)
        if opens_as_json or "json" in suffix:
            yield from _json_rows(file, place)
        else:
            yield from _table_rows(file, place, usual_columns)


def _parquet_rows(path: Path, place: str) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            yield from arrow_rows(file.iter_batches(batch_size=1024))
    except pa.ArrowException as error:
        raise UserError(f"{place} is not a whole Parquet file: {first_line(error)}. Copy or save it again.") from None


def _json_rows(file: TextIO, place: str) -> PlacedRows:
    """One list of objects, objects one after another, or one object that holds the rows."""
    values = _json_values(file, place)
    opening = list(islice(values, 2))
    if len(opening) == 1 and (rows := _rows_inside(opening[0][1])):
        yield from numbered(rows, place)
        return
    for part in (opening, values):
        for line, value in part:
            if not isinstance(value, dict):
                raise UserError(
                    f'{place} line {line}: a row must be an object, as in {{"problem": "1+1?", "answer": "2"}}.'
                )
            yield f"{place} line {line}", value


def _rows_inside(document: Any) -> list[Row]:
    """The rows of `{"data": [...]}`, or of a table as pandas writes it: by column or by index."""
    if not isinstance(document, dict) or not document:
        return []
    parts = list(document.values())
    if all(isinstance(part, dict) for part in parts):
        if all(key.isdigit() for part in parts for key in part):
            return [{name: part.get(key) for name, part in document.items()} for key in parts[0]]
        return parts
    for name in ("data", "rows", "records", "items", "examples", "problems", "questions"):
        rows = document.get(name)
        if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
            return rows
    if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts) and len(parts) > 1:
        return [dict(zip(document, cells, strict=True)) for cells in zip(*parts, strict=True)]
    return []


def _json_values(file: TextIO, place: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value, or each item of a top-level list, with its line. Holds one chunk at a time."""
    text, position, line, in_list, at_end = "", 0, 1, False, False
    while True:
        start = _BETWEEN_VALUES.match(text, position).end()  # type: ignore[union-attr]
        if start < len(text) and text[start] == "[]"[in_list]:
            line += text.count("\n", position, start)
            position, in_list = start + 1, not in_list
            continue
        try:
            value, end = _DECODER.raw_decode(text, start)
        except RecursionError:
            raise UserError(f"{place} line {line}: this row is nested too deeply. Remove it.") from None
        except json.JSONDecodeError as error:
            cut_off = error.pos > len(text) - 16 or error.msg.startswith("Unterminated")
            if cut_off and not at_end:
                more = file.read(max(_CHUNK, len(text) - position))
                text, position, at_end = text[position:] + more, 0, not more
                continue
            if start == len(text) and not in_list:
                return
            line += text.count("\n", position, error.pos)
            mend = "Mend or remove that line."
            if "escape" in error.msg:
                mend = "Write each backslash twice, as in \\\\sqrt."
            elif error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
                mend = "The file may be cut off: copy it again, or mend its end."
            elif text[: error.pos + 1].rstrip("}] \n").endswith(","):
                mend = "Remove the comma before the closing bracket."
            raise UserError(
                f"{place} line {line} is not valid JSON ({error.msg.removesuffix(' at')}). {mend}"
            ) from None
        yield line + text.count("\n", position, start), value
        line += text.count("\n", position, end)
        position = end


def _find_header(file: TextIO, usual_columns: Collection[str]) -> tuple[int, str]:
    """How many lines stand above the header, and the delimiter."""
    best, found = (0, False, 0), (0, ",")
    for above, text in enumerate(islice(iter(file.readline, ""), _LINES_ABOVE_HEADER)):
        for delimiter in ",\t;|":
            cells = [plain_name(cell.strip(" \n\"'\ufeff")) for cell in text.split(delimiter)]
            rank = (min(2, sum(cell in usual_columns for cell in cells)), sum(map(bool, cells)) > 1, -above)
            if rank > best:
                best, found = rank, (above, delimiter)
    return found


def _table_line(text: str) -> str:
    text = text.rstrip("\x1a\0").lstrip("\ufeff")
    # Blanks after a closing quote are harmless, but a strict reader refuses them.
    if text.endswith((" \n", " ")) and (len(bare := text.rstrip(" \n")) - len(bare.rstrip('"'))) % 2:
        return bare + "\n"
    return text


def _records(file: TextIO, above: int, delimiter: str, quoted: bool) -> Any:
    file.seek(0)
    return csv.reader(
        map(_table_line, islice(file, above, None)),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )


def _follows_quoting_rules(file: TextIO, above: int) -> bool:
    """Spreadsheets quote the cells of a TSV file; scripts seldom do, and then a quote is only a character."""
    try:
        for _ in _records(file, above, "\t", quoted=True):
            pass
    except csv.Error:
        return False
    return True


def _table_rows(file: TextIO, place: str, usual_columns: Collection[str]) -> PlacedRows:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))
    above, delimiter = _find_header(file, usual_columns)
    records = _records(file, above, delimiter, quoted=delimiter != "\t" or _follows_quoting_rules(file, above))
    line = above + 1
    try:
        header = [name.strip() for name in next(records, [])]
        names = [name for name in header if name]
        if twice := [name for name in names if names.count(name) > 1]:
            raise UserError(f"{place} line {line}: two columns are named {twice[0]}. Rename or remove one.")
        width = max((index + 1 for index, name in enumerate(header) if name), default=0)
        line = above + records.line_num + 1
        for record in records:
            cells = [cell.strip() for cell in record]
            if any(cells[width:]):
                raise UserError(
                    f"{place} line {line} has {len(cells)} cells, but the header has {width}. "
                    f"Put double quotes around each cell that holds {delimiter!r}."
                )
            # Files joined with cat repeat their header, and one pasted from a chat ends in a fence.
            if any(cells) and cells not in (header, ["```"]):
                cells += [""] * (width - len(cells))
                yield f"{place} line {line}", {name: cell for name, cell in zip(header, cells, strict=False) if name}
            line = above + records.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{place} line {line}: a quoted cell is not closed properly ({error}). "
            'Close it, and write a quote inside a cell as "".'
        ) from None
