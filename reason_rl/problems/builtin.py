"""Small generated problem sets, so that the quick start and the CPU recipes need no download."""

import json
import random
from collections.abc import Callable, Iterator
from typing import Any

from reason_rl.errors import UserError, suggestion

Rows = list[dict[str, Any]]


def _arithmetic() -> Rows:
    sums = [(f"{a} + {b}", a + b) for a in range(2, 16) for b in range(2, 10)]
    products = [(f"{a} * {b}", a * b) for a in range(2, 13) for b in range(2, 11)]
    return [{"problem": f"What is {question}?", "answer": str(answer)} for question, answer in sums + products]


def _tool_calls() -> Rows:
    cities = [
        "Oslo",
        "Lima",
        "Cairo",
        "Tokyo",
        "Paris",
        "Delhi",
        "Rome",
        "Berlin",
        "Madrid",
        "Lagos",
        "Seoul",
        "Dublin",
        "Vienna",
        "Athens",
        "Sydney",
        "Boston",
        "Denver",
        "Lisbon",
        "Prague",
        "Warsaw",
        "Nairobi",
        "Havana",
        "Manila",
        "Geneva",
    ]
    wordings = {
        "weather": ("What is the weather in {}?", "Is it raining in {}?", "How warm is it in {}?"),
        "time": ("What time is it in {}?", "Tell me the time in {}.", "What does the clock say in {}?"),
    }
    tools = [{"name": name, "parameters": {"city": "string"}} for name in wordings]
    return [
        {
            "query": wording.format(city),
            "tools": json.dumps(tools),
            "answers": json.dumps([{"name": name, "arguments": {"city": city}}]),
        }
        for name, own in wordings.items()
        for wording in own
        for city in cities
    ]


_SETS: dict[str, Callable[[], Rows]] = {"arithmetic": _arithmetic, "tool_calls": _tool_calls}


def builtin_rows(name: str) -> Iterator[dict[str, Any]]:
    if name not in _SETS:
        raise UserError(
            f"builtin:{name} is not a built-in set.{suggestion(name, _SETS)} There are: {', '.join(_SETS)}."
        )
    rows = _SETS[name]()
    random.Random(0).shuffle(rows)
    return iter(rows)
