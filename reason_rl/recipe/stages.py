"""The sections for preparation, generation and evaluation."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from reason_rl.recipe.data import Benchmarks
from reason_rl.recipe.section import Section, as_list


class Sampling(Section):
    """Sampling settings. Each one left out is training's."""

    max_tokens: int | None = Field(None, ge=1)
    """The length cap, clamped to the model's context. By default `max_completion_length`."""
    temperature: float | None = Field(None, ge=0)
    """0 is greedy. By default training's."""
    top_p: float | None = Field(None, gt=0, le=1)
    """By default training's."""
    top_k: int | None = Field(None, ge=0)
    """0 is no limit. By default training's."""
    seed: int | None = Field(None, ge=0)
    """By default training's."""


class Prep(Sampling):
    """What `data_prep.py` does. Where this section is present, training reads what it wrote."""

    output_dir: str
    """The folder for `train.parquet`, the samples and the plots."""
    drop: Annotated[list[Literal["url", "chinese", "figure"]], BeforeValidator(as_list)] = Field(default_factory=list)
    """Optional filters on the statement."""
    samples: int = Field(8, ge=0, le=4096)
    """Completions per problem. 0 filters only, and loads no model."""


class Generation(Section):
    """The back end for preparation and evaluation."""

    server_url: str | None = None
    """An OpenAI-compatible server. Without one: vLLM in this process, else transformers."""


class Evaluation(Sampling):
    """What `evaluate_model.py` measures. Validation during training borrows its temperature, top_p and top_k."""

    benchmarks: Benchmarks = Field(default_factory=list)
    """Names or files, each optionally with its own settings. By default `data.validation`."""
    samples: int | None = Field(None, ge=1, le=4096)
    """Completions per problem, where a benchmark's entry sets none. By default the benchmark's usual count."""
