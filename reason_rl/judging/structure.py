"""Parts a normalised answer into the items of a list, set, tuple, interval or matrix."""

import re
from typing import NamedTuple

_CONJUNCTION = re.compile(r",? ?\\text\{ ?,? ?(?:and|or) ?\}|,? (?:and|or) |;|(\\text\{[^{}]*\})")
_PUNCTUATION = re.compile(r"\\[{}]|\\[lr]angle|[(\[{}\]),]")
_OPENERS = ("(", "[", "{", r"\{", r"\langle")
_BRACKETED = re.compile(r"(\\\{|\\langle|[(\[{])(.*?)(\\\}|\\rangle|[)\]}])")
_MATRIX = re.compile(r"[(\[]? ?\\begin\{([pb]?matrix|array)\}(?:\{[clr ]+\})?(.*)\\end\{\1\} ?[)\]]?")
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_SPACED_INTEGERS = re.compile(r"(?!\d{1,3}(?: \d{3})+$)\d+(?: \d+)+")
_PLUS_MINUS = re.compile(r"\\(pm|mp)(?![a-zA-Z])")
_SET_BUILDER = re.compile(r"\\\{ ?([a-z]) ?(?:\\in ?(?:\\mathbb\{R\}|R) ?)?[|:]([^=]+)\\\}")
_SYSTEM = re.compile(r"\\begin\{cases\}([^&]+)\\end\{cases\}")
_ORDER = re.compile(r"([<>]|\\[lg]e(?![a-zA-Z]))")


class Items(NamedTuple):
    brackets: str  # "" for a bare list or a single value, "{}", "()", "[]", "[)", "(]", or a matrix's shape ("2x3")
    items: list[str]


def without_thousands_commas(text: str) -> str:
    """`(10,100)` is a pair, but `12,500` and the first item of `(12,500, 3)` are numbers."""
    if ", " not in text and re.search(r"[(\[]|\\\{|\\langle", text):
        return text
    return _THOUSANDS.sub(lambda match: match.group().replace(",", ""), text)


def as_conditions(text: str) -> str:
    """A set of reals given by inequalities is those inequalities, and a system is a list of its equations."""
    if (built := _SET_BUILDER.fullmatch(text)) and _ORDER.search(built[2]):
        letters = set(re.findall("[a-zA-Z]", re.sub(r"\\text\{ ?or ?\}|\\(?!in\b)[a-zA-Z]+", "", built[2])))
        if letters == {built[1]} and "," not in built[2]:  # a comma would mean "and", but a list means "or"
            return built[2].strip()
    if (system := _SYSTEM.fullmatch(text)) and not _ORDER.search(text):
        return ", ".join(line.strip(" ,") for line in system[1].split("\\\\") if line.strip())
    return text


def ascending(text: str) -> str:
    """`c > b > a` is `a < b < c`."""
    parts = [part.strip() for part in _ORDER.split(text)]
    if len(parts) < 5 or not set(parts[1::2]) <= {">", r"\ge"} or len(split_items(text).items) > 1:
        return text
    return " ".join({">": "<", r"\ge": r"\le"}.get(part, part) for part in reversed(parts))


def split_items(text: str) -> Items:
    if (matrix := _MATRIX.fullmatch(text)) and r"\begin" not in matrix[2]:
        rows = [row.split("&") for row in matrix[2].split("\\\\") if row.strip()]
        if len(widths := {len(row) for row in rows}) == 1:
            return Items(f"{len(rows)}x{widths.pop()}", [cell.strip() for row in rows for cell in row])
    if _SPACED_INTEGERS.fullmatch(text):
        return Items("", text.split())
    text = _CONJUNCTION.sub(lambda match: match[1] or ",", text)
    if (outer := _BRACKETED.fullmatch(text)) and (items := _at_commas(outer[2])):
        if outer[1] == r"\{" or outer[1] == "{":
            if not re.search(r"\||\\mid|:", outer[2]):
                return Items("{}" if outer[1] == r"\{" or len(items) > 1 else "", _both_signs(items))
        elif len(items) > 1:
            return Items("()" if outer[1] == r"\langle" else outer[1] + outer[3], items)
    return Items("", _both_signs(_at_commas(text) or [text]))


def _at_commas(text: str) -> list[str] | None:
    """The parts between commas outside all brackets, or None if the brackets don't pair."""
    items = []
    depth = start = 0
    for mark in _PUNCTUATION.finditer(text):
        if mark.group() != ",":
            depth += 1 if mark.group() in _OPENERS else -1
            if depth < 0:
                return None
        elif depth == 0:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    return None if depth else [item for item in [*items, text[start:].strip()] if item]


def _both_signs(items: list[str]) -> list[str]:
    expanded = []
    for item in items:
        if len(_PLUS_MINUS.findall(item)) == 1:
            expanded += [_PLUS_MINUS.sub(sign, item) for sign in "+-"]
        else:
            expanded.append(item)
    return expanded
