"""RLPR's ScoreA for each problem, stored as it is computed."""

from pathlib import Path
from typing import Any

from reason_rl.generation.model import Model
from reason_rl.generation.store import prompt_key
from reason_rl.preparation.ledger import Rows
from reason_rl.recipe import Recipe
from reason_rl.scoring.rlpr import compute_score_a
from reason_rl.storage import append_jsonl, fingerprint, read_jsonl
from reason_rl.terminal import say


def stored_score_a(recipe: Recipe, settings: dict[str, Any], rows: Rows, folder: Path) -> dict[int, float]:
    """Loads the model only if some value is missing."""
    loading = [recipe.trl[key] for key in ("dtype", "chat_template_kwargs", "cast_lm_head_to_fp32")]
    key = fingerprint([settings, Model.find(recipe, recipe.model).identity(), loading, recipe.data.task])
    path = folder / "score_a" / f"{key}.jsonl"
    path.parent.mkdir(exist_ok=True)
    values = {record["prompt"]: record["value"] for record in read_jsonl(path)}
    if missing := [problem for problem in rows.values() if prompt_key(problem) not in values]:
        say(f"computing ScoreA for {len(missing):,} problems with {recipe.model}")
        for problem, value in zip(missing, compute_score_a(recipe, missing), strict=True):
            append_jsonl(path, [{"prompt": prompt_key(problem), "value": value}])
            values[prompt_key(problem)] = value
    return {place: values[prompt_key(problem)] for place, problem in rows.items()}
