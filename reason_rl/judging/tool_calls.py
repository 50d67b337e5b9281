"""Tool-N1's rule: the calls in the last tool_call block must equal the reference's, in any order."""

import json
from collections import Counter

from reason_rl.errors import UserError, suggestion
from reason_rl.judging.tags import blocks
from reason_rl.judging.verdict import Verdict

VARIANTS = ("binary", "no_think", "partial_format", "partial_name")


def parse_calls(text: str) -> list[tuple[str, str]] | None:
    """Each call's name and arguments as JSON text with sorted keys, or None if the text is no list of calls."""
    try:
        calls = json.loads(text)
        if isinstance(calls, str):
            calls = json.loads(calls)
        if isinstance(calls, dict):
            calls = [calls]
        if not isinstance(calls, list):
            return None
        return [(json.dumps(call["name"]), json.dumps(call["arguments"], sort_keys=True)) for call in calls]
    except (ValueError, RecursionError, KeyError, TypeError):
        return None


def judge_tool_call(reference: str, text: str, variant: str) -> Verdict:
    if variant not in VARIANTS:
        raise UserError(
            f"The tool-call variant {variant!r} is not one of {', '.join(VARIANTS)}.{suggestion(variant, VARIANTS)}"
        )
    found = blocks(text, "tool_call")
    block = found[-1].strip() if found else None
    expected, calls = parse_calls(reference), None if block is None else parse_calls(block)
    if expected is None:
        return Verdict(0.0, block, "error")
    matches = calls is not None and Counter(calls) == Counter(expected)
    thinks = "<think>" in text and "</think>" in text
    if variant in ("binary", "no_think"):
        return Verdict(float(matches and (thinks or variant == "no_think")), block)
    names_match = calls is not None and sorted(name for name, _ in calls) == sorted(name for name, _ in expected)
    for_calls = 0.8 if matches else 0.2 * (names_match and variant == "partial_name")
    return Verdict(0.2 * thinks + for_calls, block)
