"""Scores an answer with reasoning-gym's own scorer, without running it as code. Only workers import this module."""

import ast
import math
import pickle
import re
import sys
from functools import lru_cache
from typing import Any

import reasoning_gym

# These scorers call eval() on the answer, to read a Python list.
EVALUATING_TASKS = frozenset({"binary_matrix", "n_queens", "spiral_matrix", "string_insertion"})
# These hand it to sympy's parse_expr, which is eval() too.
PARSING_TASKS = frozenset(
    {"countdown", "intermediate_integration", "polynomial_multiplication", "puzzle24", "simple_integration"}
)
_FUNCTIONS = r"a?(?:sin|cos|tan|cot|sec|csc)h?|arc(?:sin|cos|tan)|exp|log|ln|sqrt|cbrt|[Aa]bs|pi|Rational"
# Numbers, operators, one-letter names and elementary functions: no strings, attributes or other names.
_ALGEBRA = re.compile(
    rf"(?:[\s+\-*/^!(),]|(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?\d++)?(?![\w.])|(?:{_FUNCTIONS}|[A-Za-z]\d*+)(?![\w.]))*+",
    re.ASCII,
)
_UNREADABLE = "?"


def prepare(task: str, config: dict[str, Any], entry: dict[str, Any], _answer: str | None) -> None:
    """Some tasks load word lists or puzzles, which is no part of any answer's time."""
    _scorer(task, config, entry)


def score(task: str, config: dict[str, Any], entry: dict[str, Any], answer: str | None) -> float:
    task, dataset = _scorer(task, config, entry)
    if task in PARSING_TASKS and answer is not None and not _ALGEBRA.fullmatch(answer):
        answer = _UNREADABLE  # earns whatever this scorer gives for text it cannot parse
    try:
        value = float(dataset.score_answer(answer, entry))
    except MemoryError:
        raise
    except Exception:  # many scorers raise on a malformed answer
        return 0.0
    return min(max(value, 0.0), 1.0) if math.isfinite(value) else 0.0


def _scorer(task: str, config: dict[str, Any], entry: dict[str, Any]) -> tuple[str, Any]:
    if task == "composite":  # its scorer would reach the tasks above unguarded
        task, config = entry["metadata"]["source_dataset"], {}
    return task, _dataset(task, pickle.dumps(config))


@lru_cache(maxsize=128)
def _dataset(task: str, config: bytes) -> Any:
    dataset = reasoning_gym.create_dataset(task, **pickle.loads(config))
    if task in EVALUATING_TASKS:
        vars(sys.modules[type(dataset).__module__])["eval"] = ast.literal_eval
    return dataset
