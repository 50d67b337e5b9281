"""The loop around generation: draw, roll out, learn from the results, keep the useful groups.

Every rank runs it on the same gathered results, so all hold the same state with no merge rule.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any

from reason_rl.problems.gym import GymStream
from reason_rl.problems.problem import Problem
from reason_rl.recipe import Recipe
from reason_rl.training.batching import Batching
from reason_rl.training.group_filter import build_filter
from reason_rl.training.problem_set import ProblemSet
from reason_rl.training.rollout import Group, is_flat, summarize, values
from reason_rl.training.sampler import ProblemSampler


@dataclass(frozen=True)
class Batch:
    kept: list[Group]
    generated: list[Group]
    metrics: dict[str, float]


class Feedback:
    """Holds all that a run learns beside its weights, and is the one place where that changes."""

    def __init__(self, recipe: Recipe, problems: ProblemSet) -> None:
        self._settings, self._rewards = recipe.training, recipe.rewards
        self._filter = build_filter(self._settings.group_filter) if self._settings.group_filter else None
        self._source: GymStream | ProblemSampler
        if problems.endless:
            self._source = GymStream(recipe.data)
        else:
            seed = recipe.trl["seed"] if recipe.trl["data_seed"] is None else recipe.trl["data_seed"]
            shuffle = recipe.trl["shuffle_dataset"]
            self._source = ProblemSampler(problems.training, seed, shuffle, self._settings.skip_flat_problems)
            for problem_id, measured in problems.measured.items():
                if measured.samples > 1 and not measured.partial:
                    self._source.record(problem_id, flat=measured.correct in (0, measured.samples))
        for reward in self._rewards.values():
            reward.start_from(problems.correct_lengths())
        self._scored: list[tuple[Problem, float]] = []

    def next_batch(
        self, batching: Batching, step: int, roll_out: Callable[[Sequence[Problem], int], list[Group]]
    ) -> Batch:
        """The groups for `step`, counted from 1. `roll_out` gets the problems and the round's number."""
        rule, size = self._settings.group_filter, batching.prompts
        generated: list[Group] = []
        kept: list[Group] = []
        dropped: list[Group] = []
        rounds = 0
        while len(kept) < size and rounds < (rule.max_rounds if rule else 1):
            count = batching.refill_size(size - len(kept), len(kept) / len(generated)) if generated else size
            groups = roll_out(self._source.draw(count), rounds)
            rounds += 1
            self._learn_from(groups)
            verdicts = [True] * len(groups)
            if rule and self._filter:
                verdicts = self._filter.keep(
                    [values(group, rule.looks_at) for group in groups], batching.batch_number(step)
                )
            for group, keep in zip(groups, verdicts, strict=True):
                (kept if keep else dropped).append(group)
            generated += groups

        metrics = summarize([rollout for group in generated for rollout in group])
        metrics["flat_groups"] = fmean(map(is_flat, generated))
        metrics |= self._source.metrics()
        if self._filter:
            metrics |= self._filter.metrics()
            metrics["filter/rounds"], metrics["filter/dropped"] = rounds, len(dropped) / len(generated)
            metrics["filter/topped_up"] = max(0, size - len(kept))
            kept += sorted(dropped, key=lambda group: -pstdev(values(group, "reward")))
        return Batch(kept[:size], generated, metrics)

    def _learn_from(self, groups: Sequence[Group]) -> None:
        completions = [rollout.completion for group in groups for rollout in group]
        for reward in self._rewards.values():
            reward.observe(completions)
        if isinstance(self._source, GymStream):
            self._scored += [(completion.problem, completion.score) for completion in completions]
        elif skip := self._settings.skip_flat_problems:
            for group in groups:
                self._source.record(group[0].completion.problem.id, is_flat(group, skip.looks_at))

    def end_step(self, step: int) -> None:
        if isinstance(self._source, GymStream):
            self._source.end_step(step, self._scored)
            self._scored = []

    def _parts(self) -> dict[str, Any]:
        source = "gym" if isinstance(self._source, GymStream) else "sampler"
        parts = {source: self._source, **{f"rewards.{name}": reward for name, reward in self._rewards.items()}}
        return parts | ({"filter": self._filter} if self._filter else {})

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if name in state:  # a part that `training.allow_changes` let in starts afresh
                part.load_state_dict(state[name])
