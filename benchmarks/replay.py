"""Our trainer and TRL's stock one, built from one recipe and fed the same completions."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml
from datasets import Dataset
from transformers import PrinterCallback
from transformers.integrations.deepspeed import unset_hf_deepspeed_config
from trl import GRPOConfig, GRPOTrainer, ModelConfig, get_peft_config

from reason_rl.judging import JudgePool
from reason_rl.preflight.hardware import detect_hardware
from reason_rl.preflight.launch import check_launch
from reason_rl.problems.problem import Problem
from reason_rl.recipe import Recipe, load_recipe
from reason_rl.recipe.trl_keys import trl_keys, weights_dtype
from reason_rl.storage import write_text
from reason_rl.training.config import build_setup, machine_settings
from reason_rl.training.plan import RunPlan, uses_deepspeed
from reason_rl.training.rollout import Group
from reason_rl.training.run_folder import RunFolder
from reason_rl.training.trainer import ReasoningTrainer
from rewards import REWARDS

# From the step (counted from 1), the row's place in the whole batch and its problem, to the completion's ids.
Script = Callable[[int, int, Problem], list[int]]
FIRST_TOKEN_REWARD = f"{Path(__file__).with_name('first_token.py')}:first_token"


def recipe_from(content: dict[str, Any], path: Path) -> Recipe:
    write_text(path, yaml.safe_dump(content))
    return load_recipe(path, [], REWARDS)


def plan_of(recipe: Recipe, judge: JudgePool) -> RunPlan:
    unset_hf_deepspeed_config()  # an earlier trainer's would have the estimate build its model sharded
    found = check_launch(recipe, detect_hardware(), judge)
    found.faults.raise_any()
    assert found.plan
    return found.plan


def _as_generated(completions: list[list[int]], with_log_probs: bool) -> tuple[Any, ...]:
    log_probs = [[-5.5 - token % 5 / 10 for token in ids] for ids in completions] if with_log_probs else None
    return completions, log_probs, None


class ScriptedTrainer(ReasoningTrainer):
    script: Script | None = None

    def _roll_out(self, problems: Sequence[Problem], round_number: int, step: int) -> list[Group]:
        self._drawn = problems
        return super()._roll_out(problems, round_number, step)

    def _generate_single_turn(self, prompt_ids: list[list[int]], *others: Any) -> tuple[Any, ...]:
        if self.script is None or not self.model.training:
            return super()._generate_single_turn(prompt_ids, *others)
        step, rows = self.state.global_step + 1, self._deal(len(prompt_ids) * self.ranks)[self.rank]
        completions = [self.script(step, row, self._drawn[row // self.num_generations]) for row in rows]
        return _as_generated(completions, self.use_vllm)


class ScriptedStockTrainer(GRPOTrainer):
    script: Script | None = None
    problems: Sequence[Problem] = ()

    def _generate_single_turn(self, prompt_ids: list[list[int]], *others: Any) -> tuple[Any, ...]:
        if self.script is None:
            return super()._generate_single_turn(prompt_ids, *others)
        first, step = self.accelerator.process_index * len(prompt_ids), self.state.global_step + 1
        rows = range(first, first + len(prompt_ids))
        completions = [self.script(step, row, self.problems[row // self.num_generations]) for row in rows]
        return _as_generated(completions, self.use_vllm)


def our_trainer(recipe: Recipe, judge: JudgePool, script: Script | None = None) -> ScriptedTrainer:
    plan = plan_of(recipe, judge)
    setup = build_setup(recipe)
    setup.args.distributed_state.wait_for_everyone()
    if setup.args.process_index == 0:
        RunFolder(recipe.output_dir).begin(recipe, plan.start)
    setup.args.distributed_state.wait_for_everyone()
    trainer = ScriptedTrainer(recipe, plan, setup, judge)
    trainer.script = script
    return trainer


def stock_trainer(
    recipe: Recipe, judge: JudgePool, script: Script | None = None, reward_funcs: Sequence[Any] = ()
) -> ScriptedStockTrainer:
    """With the recipe's own TRL keys and problems. Under a script, the problems must fill exactly one batch."""
    problems = plan_of(recipe, judge).problems.training
    setup = build_setup(recipe)
    given = dict(recipe.trl_given)
    model_keys = {key: given.pop(key) for key in list(given) if trl_keys()[key].owner == "ModelConfig"}
    on_gpu = setup.args.device.type != "cpu"
    dtype = weights_dtype(recipe.trl, on_gpu, uses_deepspeed())
    quiet = {"eval_strategy": "no", "eval_on_start": False, "save_strategy": "no", "disable_tqdm": True}
    args = GRPOConfig(**given | quiet | machine_settings(recipe, on_gpu), model_init_kwargs={"dtype": dtype})
    trainer = ScriptedStockTrainer(
        model=str(setup.model_folder),
        reward_funcs=list(reward_funcs or recipe.rewards.values()),
        args=args,
        train_dataset=Dataset.from_list([{"prompt": one.messages, "answer": one.answer} for one in problems]),
        peft_config=get_peft_config(ModelConfig(**model_keys)),
    )
    trainer.remove_callback(PrinterCallback)
    trainer.script, trainer.problems = script, problems
    return trainer
