"""Reads reference tool calls in each dialect. Nothing here is ever evaluated."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from reason_rl.problems.columns import UnusableRow
from reason_rl.terminal import shorten

Call = dict[str, Any]  # name and arguments

_STRING_OR_MARK = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[][(){},]""", re.DOTALL)
_JSON_WORDS = {"true": True, "false": False, "null": None}


def calls_text(calls: Sequence[Call]) -> str:
    return json.dumps(calls, ensure_ascii=False)


def calls_block(calls: Sequence[Call]) -> str:
    return f"<tool_call>{calls_text(calls)}</tool_call>"


def between(text: str, tag: str) -> str | None:
    """What the last `<tag>` block holds."""
    before, closed, _ = text.rpartition(f"</{tag}>")
    _, opened, inside = before.rpartition(f"<{tag}>")
    return inside.strip() if opened and closed else None


def json_calls(reference: Any) -> list[Call]:
    """A list of calls or a lone one: parsed, as JSON text (encoded once or twice), or in a ToolRL reply."""
    value = reference
    try:
        if isinstance(value, str) and value.lstrip().startswith("<"):
            value = between(value, "tool_call") or ("[]" if "<response>" in value else "")
        for _ in range(2):
            value = _json_values(value) if isinstance(value, str) else value
        return [_call(item) for item in (value if isinstance(value, list) else [value])]
    except (ValueError, RecursionError):
        detail = f"{shorten(str(reference), 120)} is not a JSON list of calls, each with `name` and `arguments`"
        raise UnusableRow("bad_tool_calls", detail) from None


def _json_values(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    return [json.loads(line) for line in text.strip().split("\n")]  # ToolRL writes one call a line


def _call(item: Any) -> Call:
    if isinstance(item, dict):
        item = item["function"] if isinstance(item.get("function"), dict) else item
        arguments = item.get("arguments", item.get("parameters"))
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        if isinstance(item.get("name"), str) and isinstance(arguments, dict):
            return {"name": item["name"], "arguments": arguments}
    raise ValueError("not a call")


def looks_like_python_calls(text: str) -> bool:
    return text.startswith("[") and text.endswith("]") and text[:-1].rstrip().endswith(")")


def python_calls(text: str, offered: Sequence[str]) -> list[Call]:
    """ToolACE's `[Get Price(id=1), f(a="x")]`. Its names hold spaces, quotes and brackets, so they are looked up."""
    calls, rest = [], text[1:-1].strip()
    longest_first = sorted(offered, key=len, reverse=True)
    try:
        while rest:
            name = next((name for name in longest_first if re.match(re.escape(name) + r" *\(", rest)), None)
            if name is None:
                raise UnusableRow("unknown_tool", f"{shorten(rest.partition('(')[0], 80)} is not on offer")
            parts, rest = _split_arguments(rest[len(name) :].lstrip())
            pairs = [part.partition("=") for part in parts if part.strip()]
            calls.append({"name": name, "arguments": {key.strip(): _literal(value) for key, _, value in pairs}})
            rest = rest.lstrip(", \n")
        return list(json.loads(calls_text(calls)))  # tuples become lists; what JSON can't hold is refused
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise UnusableRow("bad_tool_calls", f"{shorten(text, 120)} is not a list of calls with plain values") from None


def _split_arguments(text: str) -> tuple[list[str], str]:
    """The comma-separated parts of the bracket that opens `text`, and what follows it."""
    parts, start, depth = [], 1, 0
    for match in _STRING_OR_MARK.finditer(text):
        mark = match.group()
        depth += (mark in ("(", "[", "{")) - (mark in (")", "]", "}"))
        if depth == 0 or (depth == 1 and mark == ","):
            parts.append(text[start : match.start()])
            start = match.end()
        if depth == 0:
            return parts, text[start:]
    raise ValueError("the bracket is not closed")


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _literal(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text, strict=False)
    return ast.literal_eval(_JsonWords().visit(ast.parse(text.strip(), mode="eval")))
