"""Shows what a launch would do, loading no weights."""

import yaml

from reason_rl.errors import UserError, first_line
from reason_rl.preflight.launch import Findings
from reason_rl.problems.problem import Problem
from reason_rl.recipe import Recipe
from reason_rl.reward import sketch
from reason_rl.terminal import say, shorten, table


def show_dry_run(recipe: Recipe, found: Findings) -> None:
    say(f"== Resolved recipe\n{yaml.safe_dump(recipe.resolved(), sort_keys=False, allow_unicode=True)}")
    if found.problems and found.chat:
        problem = found.problems.training[0]
        say(f"== First prompt ({problem.origin})\n{shorten(found.chat.render(problem.messages), 3000)}")
        say(f"== Its reference\n{shorten(problem.answer, 300)}\n")
        with found.faults.collecting():
            say(f"== Rewards, with their weights\n{_reward_table(recipe, problem)}\n")
    if found.estimate:
        say(f"== Memory\n{found.estimate.describe()}\n")
    say("== Run")
    found.conclude()
    say("No faults found.")


def _reward_table(recipe: Recipe, problem: Problem) -> str:
    cap = recipe.trl["max_completion_length"]
    short, long = max(1, cap // 10), max(1, cap * 9 // 10)
    cases = [(f"{word}, {n:,} tokens", n, word == "right") for word in ("right", "wrong") for n in (short, long)]
    rows = []
    for label, length, right in [*cases, (f"truncated at {cap:,}", cap, False)]:
        values = []
        for name, reward in recipe.rewards.items():
            try:
                values.append(reward.weight * reward.score(sketch(problem, length, right, cap)))
            except UserError:
                raise
            except Exception as error:
                raise UserError(
                    f"rewards.{name} fails on a {label} answer ({type(error).__name__}: {first_line(error)}). Mend it."
                ) from None
        rows.append([label, *(f"{value:.3f}" for value in (*values, sum(values)))])
    return table(["answer", *recipe.rewards, "total"], rows)
