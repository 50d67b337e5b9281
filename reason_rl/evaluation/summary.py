"""The figures of `summary.json`, and their table."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from reason_rl.evaluation.samples import READ_VERDICTS, Attempts, Results, outcomes_of
from reason_rl.evaluation.statistics import Estimate, accuracy_interval, length_interval, pass_at_k
from reason_rl.evaluation.voting import vote
from reason_rl.terminal import table

MUCH_TRUNCATION = 0.1


def summarise(results: Results) -> dict[str, Any]:
    unit = results.length_unit
    return {
        "accuracy": fmean(outcome.credit for outcome in results.outcomes()),
        "length_unit": unit,
        "benchmarks": {name: _figures(list(problems.values()), unit) for name, problems in results.benchmarks.items()},
    }


def _figures(problems: Sequence[Attempts], unit: str) -> dict[str, Any]:
    outcomes = outcomes_of(problems)
    counts = [(len(attempts.outcomes), round(attempts.pass_rate * len(attempts.outcomes))) for attempts in problems]
    fewest = min(samples for samples, _ in counts)
    ks = sorted({2**power for power in range(fewest.bit_length())} | {fewest})
    accuracy = accuracy_interval([attempts.pass_rate for attempts in problems])
    length = length_interval([attempts.mean_length(unit) for attempts in problems])
    has_answers = all(attempts.judge != READ_VERDICTS for attempts in problems)
    # Leaving out the problems whose samples share one verdict would skew both means.
    has_verdicts = all(outcome.credit in (0, 1) for outcome in outcomes)
    endings = [outcome.finished for outcome in outcomes]

    def mean_length(credit: int) -> float | None:
        lengths = [outcome.length(unit) for outcome in outcomes if outcome.credit == credit]
        return fmean(lengths) if lengths and has_verdicts else None

    return {
        "problems": len(problems),
        "samples": fewest,
        "completions": len(outcomes),
        "accuracy": accuracy.mean,
        "accuracy_interval": bounds(accuracy),
        "pass_at_k": {str(k): fmean(pass_at_k(samples, right, k) for samples, right in counts) for k in ks},
        "majority_vote": fmean(map(vote, problems)) if has_answers else None,
        "mean_length": length.mean,
        "mean_length_interval": bounds(length),
        "mean_length_right": mean_length(1),
        "mean_length_wrong": mean_length(0),
        "truncation_rate": None if None in endings else endings.count(False) / len(outcomes),
        "unanswered_rate": fmean(outcome.vote is None for outcome in outcomes) if has_answers else None,
        "judge_failures": dict(Counter(outcome.failure for outcome in outcomes if outcome.failure)),
    }


def bounds(estimate: Estimate) -> list[float | None]:
    """JSON has no infinity, so an open end is null."""
    return [bound if math.isfinite(bound) else None for bound in (estimate.low, estimate.high)]


def figure(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def span(interval: Sequence[float | None], style: str) -> str:
    return "-" if None in interval else " to ".join(figure(bound, style) for bound in interval)


def summary_table(summary: Mapping[str, Any]) -> str:
    header = ["benchmark", "problems", "k", "avg@k", "95% interval", "pass@k", "majority"]
    rows = [
        [
            name,
            figures["problems"],
            f"{figures['samples']}{'+' * (figures['completions'] > figures['problems'] * figures['samples'])}",
            figure(figures["accuracy"], ".1%"),
            span(figures["accuracy_interval"], ".1%"),
            figure(figures["pass_at_k"][str(figures["samples"])], ".1%"),
            figure(figures["majority_vote"], ".1%"),
            *(figure(figures[key], ",.0f") for key in ("mean_length", "mean_length_right", "mean_length_wrong")),
            figure(figures["truncation_rate"], ".1%"),
        ]
        for name, figures in summary["benchmarks"].items()
    ]
    return table([*header, summary["length_unit"], "if right", "if wrong", "cut off"], rows)


def doubts(summary: Mapping[str, Any]) -> list[str]:
    """What makes a score say less about the model than it seems to."""
    found = []
    for name, figures in summary["benchmarks"].items():
        truncated = figures["truncation_rate"] or 0
        if failures := figures["judge_failures"]:
            kinds = ", ".join(f"{count} {kind}" for kind, count in failures.items())
            found.append(
                f"{name}: the judge reached no verdict on {sum(failures.values())} of {figures['completions']} "
                f"completions ({kinds}), which count as wrong. See `failure` in samples.jsonl; "
                "`score` with a longer --timeout judges that file again."
            )
        if truncated > MUCH_TRUNCATION:
            found.append(
                f"{name}: {truncated:.0%} of the completions were cut off, so the length cap holds down both the "
                "accuracy and the lengths. Raise evaluation.max_tokens, unless that budget is what you measure."
            )
        if (figures["unanswered_rate"] or 0) - truncated > 0.5:
            found.append(
                f"{name}: no answer was found in {figures['unanswered_rate']:.0%} of the completions. If they "
                "give it without a box or <answer> tags, set answer_format to free."
            )
    return found
