"""What is generated for validation, and what is logged of it."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from reason_rl.problems.benchmarks import HeldOut
from reason_rl.problems.problem import Problem
from reason_rl.training.rollout import Rollout, summarize


def validation_rows(sets: Sequence[HeldOut], samples: int | None) -> list[tuple[str, Problem]]:
    """Each set's name and problem, once per completion. A count stated for the set wins over `samples`."""
    return [
        (held.name, problem)
        for held in sets
        for problem in held.problems
        for _ in range(held.samples if held.samples_stated or not samples else samples)
    ]


def validation_metrics(names: Sequence[str], rollouts: Sequence[Rollout]) -> dict[str, float]:
    """`eval_accuracy` and its kin are means over the sets; with several, each also has its own."""
    by_set = defaultdict(list)
    for name, rollout in zip(names, rollouts, strict=True):
        by_set[name].append(rollout)
    summaries = {name: summarize(own) | {"reward": fmean(one.total for one in own)} for name, own in by_set.items()}
    metrics = {f"eval_{key}": fmean(summary[key] for summary in summaries.values()) for key in summaries[names[0]]}
    metrics["eval_problems"] = len({rollout.completion.problem.id for rollout in rollouts})
    if len(summaries) > 1:
        metrics |= {
            f"eval_{name}_{key}": value for name, summary in summaries.items() for key, value in summary.items()
        }
    return metrics
