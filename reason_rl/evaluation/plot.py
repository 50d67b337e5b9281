"""Accuracy against the length budget: what each model would score if longer completions counted as wrong."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from reason_rl.evaluation.comparison import Comparison
from reason_rl.evaluation.samples import Attempts, outcomes_of
from reason_rl.storage import atomic_path
from reason_rl.terminal import printable, shorten

MAX_COLUMNS = 3
_STYLES: tuple[dict[str, Any], ...] = ({"color": "#777777", "linestyle": "--"}, {"color": "#0072b2", "linestyle": "-"})


def budget_curve(problems: Sequence[Attempts], unit: str) -> tuple[list[int], list[float]]:
    """The budgets at which the accuracy rises, from 0, and the accuracy from each on."""
    gains: dict[int, float] = defaultdict(float, {0: 0.0})
    for attempts in problems:
        for outcome in attempts.outcomes:
            if outcome.credit:
                gains[outcome.length(unit)] += outcome.credit / len(attempts.outcomes) / len(problems)
    budgets = sorted(gains)
    return budgets, list(accumulate(gains[budget] for budget in budgets))


def plot_budgets(comparison: Comparison, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    count, unit = len(comparison.benchmarks), comparison.unit
    rows = math.ceil(count / MAX_COLUMNS)
    columns = math.ceil(count / rows)
    # Names come from the user's files, and a dollar sign in one is no formula.
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(2.4 + 4 * columns, 0.9 + 3.4 * rows))
        figure.set_layout_engine("constrained", w_pad=0.15, h_pad=0.1)
        for index, paired in enumerate(comparison.benchmarks, 1):
            axes = figure.add_subplot(rows, columns, index)
            longest = max(1, *(outcome.length(unit) for outcome in outcomes_of(paired.a + paired.b)))
            for letter, label, side, style in zip("AB", comparison.labels, (paired.a, paired.b), _STYLES, strict=True):
                budgets, accuracies = budget_curve(side, unit)
                name = f"{letter}: {printable(shorten(label, 70))}"
                axes.step([*budgets, longest], [*accuracies, accuracies[-1]], where="post", label=name, **style)
            axes.set_title(f"{printable(shorten(paired.name, 30))} ({len(paired.ids):,} problems)")
            axes.set(xlabel=f"Budget per completion ({unit})", ylabel="Right within the budget", xlim=(0, longest))
            top = max(0.05, axes.get_ylim()[1])
            axes.set_ylim(-0.01 * top, top)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.grid(alpha=0.25)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", frameon=False)
        with atomic_path(path) as scratch:
            figure.savefig(scratch, dpi=130)
