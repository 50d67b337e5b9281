"""Groups a problem's answers for the majority vote, without a look at the reference."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from reason_rl.evaluation.samples import Attempts
from reason_rl.evaluation.statistics import majority_vote
from reason_rl.judging.equality import equal_to_any

MAX_RIVALS = 32  # a spelling is compared with this many of the commonest answers, which keeps the work linear


def vote(attempts: Attempts) -> float:
    """The credit of the commonest answer. A completion without an answer abstains."""
    ballots = [(outcome.vote.strip(), outcome.credit) for outcome in attempts.outcomes if outcome.vote]
    if len({credit for _, credit in ballots}) == 1:
        return ballots[0][1]
    leaders = _leaders(answer for answer, _ in ballots) if attempts.judge in ("math", "text") else {}
    return majority_vote((leaders.get(answer, answer), credit) for answer, credit in ballots)


def _leaders(answers: Iterable[str]) -> dict[str, str]:
    """Each spelling's commonest equal."""
    leaders: dict[str, str] = {}
    rivals: list[str] = []
    for answer, _ in Counter(answers).most_common():
        leaders[answer] = next((rival for rival in rivals if _same(rival, answer)), answer)
        if leaders[answer] == answer and len(rivals) < MAX_RIVALS:
            rivals.append(answer)
    return leaders


@lru_cache(maxsize=8192)
def _same(first: str, second: str) -> bool:
    """By the math judge's rules for numbers, units and notation. Not its algebra, which needs a deadline."""
    if first.isdigit() and second.isdigit():
        return first.lstrip("0") == second.lstrip("0")
    return equal_to_any((first,), second, 0.0, lambda *_: False)
