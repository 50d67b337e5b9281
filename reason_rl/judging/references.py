"""Reads a math reference as its source spells it."""

import json
import re
from functools import lru_cache

from reason_rl.judging.extraction import boxes
from reason_rl.judging.tags import blocks

_LAST_LINE = re.compile(r"(?:####|\nA:)([^\n#]*)\Z")
_BETWEEN_PARTS = re.compile(r"(?:[\s$,;]|\\[()\[\], ]|\\q?quad|\\text|[{}]|and|or|\b[a-z] ?=)*")
_DELIMITERS = [("$$", "$$"), ("$", "$"), (r"\(", r"\)"), (r"\[", r"\]")]


def reference_answer(raw: str) -> str:
    """The final answer in a reference: after GSM8K's `####`, in a worked solution's box, or between dollar signs."""
    return accepted_answers(raw)[0]


@lru_cache(maxsize=4096)
def accepted_answers(raw: str) -> tuple[str, ...]:
    """Every answer to pay. A JSON list of strings holds alternatives; a list of numbers is one answer."""
    answers = dict.fromkeys(_final_answer(spelling) for spelling in _spellings(raw.strip()))
    return tuple(filter(None, answers)) or ("",)


def _spellings(raw: str) -> list[str]:
    if not raw.startswith("["):
        return [raw]
    try:
        items = json.loads(raw)
    except (ValueError, RecursionError):
        return [raw]
    if all(isinstance(item, str) for item in items):
        return items
    return [raw[1:-1]] if len(items) == 1 else [raw]


def _final_answer(text: str) -> str:
    text = text.strip()
    if found := boxes(text):
        # Earlier boxes hold steps of the solution, unless only "and" or a comma parts them from the last.
        parts = [found.pop()]
        while found and _BETWEEN_PARTS.fullmatch(text, found[-1].end, parts[0].start):
            parts.insert(0, found.pop())
        text = ", ".join(dict.fromkeys(part.content for part in parts))
    elif line := _LAST_LINE.search(text):
        text = line.group(1).strip()
    elif tagged := blocks(text, "answer"):
        text = tagged[-1].strip()
    for opener, closer in _DELIMITERS:
        inside = text[len(opener) : -len(closer)]
        if text.startswith(opener) and text.endswith(closer) and closer not in inside.replace(r"\$", ""):
            return inside.strip()
    return text
