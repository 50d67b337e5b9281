"""How hard the problems are, what pruning does to their lengths, and what the recipe pays for length."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from reason_rl.errors import first_line
from reason_rl.preparation.ledger import Ledger
from reason_rl.preparation.pruning import Tally
from reason_rl.problems.problem import Problem
from reason_rl.recipe import Recipe
from reason_rl.reward import sketch_total
from reason_rl.storage import atomic_path
from reason_rl.terminal import warn

PLOTS = _COUNTS, _LENGTHS, _REWARDS = "correct_counts.png", "lengths.png", "reward_by_length.png"
_BLUE, _GREY, _ORANGE = "#0072b2", "#bbbbbb", "#d55e00"


@contextmanager
def _plot(path: Path, title: str, xlabel: str, ylabel: str) -> Iterator[Any]:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    yield axes
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=130)


def write_plots(folder: Path, recipe: Recipe, ledger: Ledger, tallies: dict[int, Tally]) -> None:
    if tallies:
        _plot_counts(folder / _COUNTS, ledger, tallies)
        _plot_lengths(folder / _LENGTHS, ledger, tallies)
    if ledger.kept:
        _plot_rewards(folder / _REWARDS, recipe, next(iter(ledger.kept.values())))


def _plot_counts(path: Path, ledger: Ledger, tallies: dict[int, Tally]) -> None:
    wanted = next(iter(tallies.values())).wanted
    step = -(-wanted // 16)
    apart = wanted + 2 * step  # a count out of fewer samples is no pass rate, so it gets a bar of its own
    counts = Counter(
        (tally.correct if tally.judged == wanted else apart, place in ledger.kept) for place, tally in tallies.items()
    )
    ticks = {count: str(count) for count in range(0, wanted + 1, step)}
    if counts[apart, True] or counts[apart, False]:
        ticks[apart] = "fewer\nsamples"
    places = sorted({place for place, _ in counts})
    kept, dropped = ([counts[place, stays] for place in places] for stays in (True, False))
    with _plot(path, "Problems by correct count", f"Correct samples out of {wanted}", "Problems") as axes:
        axes.bar(places, kept, color=_BLUE, label=f"kept ({sum(kept):,})")
        tops = axes.bar(places, dropped, bottom=kept, color=_GREY, label=f"dropped ({sum(dropped):,})")
        totals = np.add(kept, dropped)
        if step == 1:
            axes.bar_label(tops, [f"{total:,}" for total in totals], padding=2, fontsize=8)
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.set(xlim=(-0.7, max(wanted, *ticks) + 0.7), ylim=(0, 1.1 * max(totals)))
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _plot_lengths(path: Path, ledger: Ledger, tallies: dict[int, Tally]) -> None:
    means = {place: fmean(outcome.length for outcome in tally.outcomes) for place, tally in tallies.items()}
    before, after = list(means.values()), [means[place] for place in ledger.kept]
    bins = np.linspace(0, max(1, *before), 31)
    with _plot(path, "Generation length before and after pruning", "A problem's mean tokens", "Problems") as axes:
        for name, lengths, color in (("before", before, _GREY), ("after", after, _BLUE)):
            if lengths:
                axes.hist(lengths, bins, color=color, label=f"{name}: {len(lengths):,}, mean {fmean(lengths):,.0f}")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _plot_rewards(path: Path, recipe: Recipe, problem: Problem) -> None:
    cap = recipe.trl["max_completion_length"]
    lengths = sorted({round(length) for length in np.linspace(1, max(1, cap - 1), 100)})

    def total(length: int, right: bool) -> float:
        return sketch_total(recipe.rewards.values(), problem, length, right, cap)

    try:
        right, wrong = ([total(length, is_right) for length in lengths] for is_right in (True, False))
        cut_off = total(cap, False)
    except Exception as error:  # the user's own reward may fail in any way, which must not cost the results
        warn(f"There is no {path.name}: a reward failed on a made-up completion ({first_line(error)}).")
        return
    with _plot(path, "The recipe's total reward against length", "Completion tokens", "Reward") as axes:
        axes.plot(lengths, right, color=_BLUE, label="right")
        axes.plot(lengths, wrong, color=_ORANGE, linestyle="--", label="wrong")
        axes.plot([cap], [cut_off], "x", color="black", label="cut off at the cap")
        axes.grid(alpha=0.25)
