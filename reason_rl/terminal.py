"""Text for the terminal. Model output is untrusted, so control characters are shown, never sent."""

import re
import sys
from collections.abc import Sequence

# Everything but tab and line feed, plus the marks that reorder text and halves of surrogate pairs.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def shorten(text: str, limit: int) -> str:
    """Keeps both ends: a completion's answer is at its end."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [...] {text[len(text) - limit // 2 :]}"


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """The first column aligned left, the others right."""
    cells = [[printable(str(cell)).replace("\n", " ") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in cells
    )


def say(text: str) -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(f"warning: {printable(text)}", file=sys.stderr, flush=True)
