"""What a judge returns, and what it hands to a worker when it cannot decide cheaply."""

from dataclasses import dataclass
from typing import Any

from reason_rl.terminal import shorten

MAX_EXTRACTED = 2000


@dataclass(frozen=True)
class Verdict:
    """How right one completion is."""

    score: float  # from 0 to 1
    extracted: str | None = None  # the answer as written
    failure: str | None = None  # "timeout", "crash" or "error": unknown rather than wrong

    def __post_init__(self) -> None:
        if self.extracted is not None:
            object.__setattr__(self, "extracted", shorten(self.extracted, MAX_EXTRACTED))

    @property
    def correct(self) -> bool:
        # Some reasoning-gym scorers add up fractions, so a full score can fall a rounding error short.
        return self.score >= 1 - 1e-9


@dataclass(frozen=True)
class Job:
    """A call of `score(*arguments)` in one of this package's modules, for a worker to make."""

    module: str
    arguments: tuple[Any, ...]
    extracted: str | None
