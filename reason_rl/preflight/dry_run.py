"""Shows what a launch would do, loading no weights."""

import yaml

from reason_rl.preflight.launch import Findings
from reason_rl.recipe import Recipe
from reason_rl.terminal import say, shorten, table


def show_dry_run(recipe: Recipe, found: Findings) -> None:
    say(f"== Resolved recipe\n{yaml.safe_dump(recipe.resolved(), sort_keys=False, allow_unicode=True)}")
    if found.problems and found.chat:
        problem = found.problems.training[0]
        say(f"== First prompt ({problem.origin})\n{shorten(found.chat.render(problem.messages), 3000)}")
        say(f"== Its reference\n{shorten(problem.answer, 300)}\n")
    if found.paid:
        rows = [[label, *(f"{value:.3f}" for value in (*each, sum(each)))] for label, each in found.paid.items()]
        say(f"== Rewards, with their weights\n{table(['answer', *recipe.rewards, 'total'], rows)}\n")
    if found.estimate:
        say(f"== Memory\n{found.estimate.describe()}\n")
    say("== Run")
    found.conclude()
    say("No faults found.")
