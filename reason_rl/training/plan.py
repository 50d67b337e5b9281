"""All that is settled before a model loads. Rank 0 works it out, and hands it to the others."""

import os
from dataclasses import dataclass
from typing import Any

from reason_rl.recipe import Recipe
from reason_rl.scoring.architectures import why_not_packable
from reason_rl.training.batching import Batching
from reason_rl.training.problem_set import ProblemSet
from reason_rl.training.run_folder import Start


@dataclass(frozen=True)
class RunPlan:
    problems: ProblemSet
    batching: Batching
    total_steps: int
    context: int  # the most tokens that a prompt and its completion may have
    pack_tokens: int
    identity: dict[str, Any]  # what a resumed run must share with its checkpoint
    start: Start


def why_not_packed(recipe: Recipe, model_config: dict[str, Any], batching: Batching) -> str | None:
    """Why the update must take TRL's own path, or None where packing gives the same gradient."""
    trl = recipe.trl
    filtered = trl["top_p"] < 1 or trl["top_k"] > 0 or trl["min_p"]
    obstacles = {
        "training.packing is off": not recipe.training.packing,
        "loss_type bnpo is defined per micro-batch": trl["loss_type"] == "bnpo",
        "the entropy bonus is defined per micro-batch": trl["entropy_coef"] != 0 or trl["use_adaptive_entropy"],
        "top_entropy_quantile is defined per micro-batch": trl["top_entropy_quantile"] < 1,
        "vLLM's correction needs sampling masks with top_k, top_p or min_p": (
            trl["use_vllm"] and trl["vllm_importance_sampling_correction"] and filtered
        ),
        "gradient_accumulation_steps does not divide steps_per_generation": (
            batching.steps_per_generation % batching.accumulation
        ),
        "continuous batching brings its own attention": (
            trl["use_transformers_continuous_batching"] or trl["use_transformers_paged"]
        ),
        "torch_compile would compile every pack's shape anew": trl["torch_compile"],
    }
    return next((reason for reason, applies in obstacles.items() if applies), None) or why_not_packable(model_config)


def uses_deepspeed() -> bool:
    return os.environ.get("ACCELERATE_USE_DEEPSPEED", "").lower() == "true"


def uses_own_decoding(recipe: Recipe) -> bool:
    """Whether our sampling loop stands in for transformers' `generate`, whose rarer options it lacks."""
    trl = recipe.trl
    rare = (
        "generation_kwargs",
        "cache_implementation",
        "use_transformers_continuous_batching",
        "use_transformers_paged",
    )
    plain = trl["repetition_penalty"] == 1 and trl["ds3_gather_for_generation"] and not any(trl[key] for key in rare)
    return bool(plain and not trl["use_vllm"])
