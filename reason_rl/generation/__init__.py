"""Judged samples from a model, stored as they arrive. Preparation and evaluation share this one entry.

    wanted = [(problem, 8) for problem in problems]
    with draw_samples(recipe, recipe.model, recipe.sampling(recipe.evaluation), wanted, folder) as store:
        if store is None:  # under `accelerate launch`, another process writes the results
            return
        for problem, count in wanted:
            for sample in store.samples(problem, count):  # text is read from disk, one problem at a time
                sample.index, sample.text, sample.length, sample.finished
                sample.score, sample.correct, sample.extracted, sample.failure

The model is a Hub name, a folder, a checkpoint or a LoRA adapter's folder. The back end is the recipe's server, else
vLLM where `use_vllm` is true, else transformers; none starts when everything is stored already. A problem may be
wanted twice, with another count or judge. `store.outcomes` is `store.samples` without the text, and `store.settings`
is a JSON-able record of the model's identity, the template's options and the sampling settings.

Samples go to a subfolder of `folder` named after those settings, so nothing stale is reused, and a changed judge
judges the stored text again. Where the prompt ends in `<think>`, the text has that tag in front. `failure` says why
the judge gave no verdict. A request that fails for good is never a sample: it ends in a UserError, and a rerun resumes.
"""

from reason_rl.generation.drawing import draw_samples
from reason_rl.generation.store import Outcome, Sample, SampleStore

__all__ = ["Outcome", "Sample", "SampleStore", "draw_samples"]
