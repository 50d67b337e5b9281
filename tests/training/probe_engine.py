"""Looks inside the colocated engine of a real trainer. Argument: a recipe, beside which probe.json is written."""

import json
import sys
from pathlib import Path

from benchmarks.replay import our_trainer
from reason_rl.judging import JudgePool
from reason_rl.recipe import load_recipe
from rewards import REWARDS


def main(path):
    with JudgePool() as judge:
        trainer = our_trainer(load_recipe(path, [], REWARDS), judge)
        llm, problems = trainer.vllm_generation.llm, trainer.plan.problems.training[:3]
        found = {"dtype": str(llm.model_config.dtype), "context": llm.model_config.max_model_len}
        scheduler, running, outputs = llm.llm_engine.engine_core.engine_core.scheduler, [], []
        generate, schedule = llm.generate, scheduler.schedule

        def counting_schedule(*arguments, **options):
            running.append(len(scheduler.running))
            return schedule(*arguments, **options)

        def recording_generate(*arguments, **options):
            outputs.append(generate(*arguments, **options))
            return outputs[-1]

        scheduler.schedule, llm.generate = counting_schedule, recording_generate

        def roll_out(seed, round_number=0):
            trainer.args.seed = seed
            return [rollout for group in trainer._roll_out(problems, round_number, step=1) for rollout in group]

        for name, occasion in {"1": (1,), "2": (2,), "1 again": (1,), "1, next round": (1, 1)}.items():
            found[f"seed {name}"] = [rollout.completion.text for rollout in roll_out(*occasion)]
        found["most running"] = max(running)
        found["cached prompt share"] = sum(one.num_cached_tokens for one in outputs[0]) / sum(
            len(one.prompt_token_ids) for one in outputs[0]
        )
        trainer.vllm_generation.temperature = 0
        found["loops"] = [
            {"short": len(one.completion.token_ids) < 32, "looped": one.looped, "total": one.total}
            for one in roll_out(1)
        ]
        trainer.close()
    path.with_name("probe.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
