"""Run on each rank by test_memory.py: takes real ZeRO steps, then reports the bytes that the rank holds."""

import dataclasses
import json
import sys
from pathlib import Path

import deepspeed
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

from reason_rl.preflight.hardware import detect_hardware


def size(tensors):
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def held(model_folder, output, lora):
    arguments = TrainingArguments(output, max_steps=1, ddp_backend="gloo", save_steps=1, disable_tqdm=True)
    model = AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    if lora:
        model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear"), autocast_adapter_dtype=False)
    trainer = Trainer(model, arguments, train_dataset=[{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 16)
    trainer.train()
    zero = trainer.model_wrapped.optimizer
    averages = [value for state in zero.optimizer.state.values() for key, value in state.items() if key != "step"]
    return {
        "weights": size(parameter.ds_tensor for parameter in model.parameters()),
        "gradients": size([zero.grad_partitions_flat_buffer]),
        "optimizer": size([*zero.fp32_partitioned_groups_flat, *averages]),
    }


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # spares a compilation of minutes
    folder = Path(sys.argv[2])
    report = {"hardware": dataclasses.asdict(detect_hardware())}
    report |= {name: held(sys.argv[1], folder / name, name == "lora") for name in ("full", "lora")}
    (folder / f"rank-{torch.distributed.get_rank()}.json").write_text(json.dumps(report))
    torch.distributed.destroy_process_group()
