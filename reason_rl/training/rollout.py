"""A generated, judged and rewarded completion, and what a set of them comes to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

from reason_rl.reward import Completion


@dataclass(frozen=True)
class Rollout:
    completion: Completion
    rewards: tuple[float, ...]  # one for each reward, before its weight
    total: float
    judge_failed: bool = False
    looped: bool = False
    replay: dict[str, Any] = field(default_factory=dict)  # what TRL needs to train on it


Group = Sequence[Rollout]


def values(group: Group, looks_at: Literal["reward", "correctness"]) -> list[float]:
    return [rollout.total if looks_at == "reward" else float(rollout.completion.correct) for rollout in group]


def is_flat(group: Group, looks_at: Literal["reward", "correctness"] = "reward") -> bool:
    # Advantages can't tell: rounding leaves up to 1e-3 in a group of equal rewards.
    return len(set(values(group, looks_at))) == 1


def summarize(rollouts: Sequence[Rollout]) -> dict[str, float]:
    completions = [rollout.completion for rollout in rollouts]
    return {
        "accuracy": fmean(completion.correct for completion in completions),
        "score": fmean(completion.score for completion in completions),
        "length": fmean(len(completion.token_ids) for completion in completions),
        "truncated": fmean(not completion.finished for completion in completions),
        "looped": fmean(rollout.looped for rollout in rollouts),
        "judge_failures": fmean(rollout.judge_failed for rollout in rollouts),
    }
