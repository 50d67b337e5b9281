"""Writes `final/`, which plain transformers and vLLM load."""

import json
from pathlib import Path

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from reason_rl.problems.hub import read_config
from reason_rl.training.trainer import ReasoningTrainer


def save_final(trainer: ReasoningTrainer) -> None:
    """Call on every rank. A LoRA run gives the merged model, and its adapter in `final/adapter`."""
    staged = trainer.folder.staging / trainer.folder.final.name
    is_lora = trainer.setup.peft_config is not None
    trainer.model.config.use_cache = True  # training turned it off
    if trainer.args.bf16 and trainer.recipe.trl["dtype"] == "auto" and not (is_lora or trainer.is_deepspeed_enabled):
        # The policy only ever ran on these weights rounded. In float32 they hold steps that it never took.
        trainer.model.to(torch.bfloat16)
    trainer.save_model(str(staged / "adapter" if is_lora else staged))
    if trainer.is_world_process_zero():
        if is_lora:
            _merge(trainer, staged)
        trainer.folder.publish(staged.name, trainer.run_state())
    trainer.accelerator.wait_for_everyone()


def _merge(trainer: ReasoningTrainer, staged: Path) -> None:
    unset_hf_deepspeed_config()  # or the base model would load sharded, and wait for the other ranks
    base = AutoModelForCausalLM.from_pretrained(
        trainer.setup.model_folder, dtype=trainer.model.dtype, trust_remote_code=trainer.args.trust_remote_code
    )
    merged = PeftModel.from_pretrained(base, staged / "adapter", torch_device="cpu").merge_and_unload()
    merged.generation_config = trainer.model.generation_config
    merged.save_pretrained(staged)
    trainer.processing_class.save_pretrained(staged)
    if not Path(trainer.recipe.model).expanduser().is_dir():
        # The adapter should name the Hub's model, not this machine's copy of it.
        config = read_config(staged / "adapter", "adapter_config.json")
        config |= {"base_model_name_or_path": trainer.recipe.model, "revision": trainer.recipe.trl["model_revision"]}
        (staged / "adapter" / "adapter_config.json").write_text(json.dumps(config, indent=2))
