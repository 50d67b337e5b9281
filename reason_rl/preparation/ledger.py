"""Every source row, and why it left. A row only moves from kept to dropped, so the two add up to the input."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from reason_rl.problems.loading import SetAside
from reason_rl.problems.problem import Problem

Rows = Mapping[int, Problem]  # by position in the source


class Drop(NamedTuple):
    reason: str
    detail: str = ""


class Ledger:
    def __init__(self, rows: Iterable[Problem | SetAside]) -> None:
        self.rows = list(rows)
        self.kept = {place: row for place, row in enumerate(self.rows) if isinstance(row, Problem)}
        self.dropped = {
            place: Drop(row.reason, row.detail) for place, row in enumerate(self.rows) if isinstance(row, SetAside)
        }
        self.removed = Counter(drop.reason for drop in self.dropped.values())  # in the order of the stages

    def drop(self, drops: Mapping[int, Drop], *reasons: str) -> None:
        """`reasons` are listed even where no row has them. A row that has left already keeps its first reason."""
        self.removed.update(dict.fromkeys(reasons, 0))
        for place, drop in drops.items():
            if self.kept.pop(place, None):
                self.dropped[place] = drop
                self.removed[drop.reason] += 1
