"""`make gpu-check`: the first thing to run on a new node. With no GPU it runs on two CPU ranks."""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
import yaml

import train_grpo
from reason_rl.errors import exit_on_user_error
from reason_rl.preflight.hardware import detect_hardware
from reason_rl.preflight.memory import GB, estimate_memory
from reason_rl.problems.hub import model_folder, read_config
from reason_rl.recipe import load_recipe
from reason_rl.scoring.architectures import why_not_packable
from reason_rl.storage import read_jsonl, write_text
from reason_rl.terminal import say
from rewards import REWARDS
from scripts.ranks import ROOT, launch_command, vllm_runs_on_cpu

Finding = tuple[str, str]  # ok, FAILED or skipped, and what was seen
ON_GPU = torch.cuda.is_available()
RANKS = torch.cuda.device_count() if ON_GPU else 2
HAS_VLLM = importlib.util.find_spec("vllm") is not None if ON_GPU else vllm_runs_on_cpu()
GAP = "sampling/sampling_logp_difference/mean"
_PROMPT_TOKENS = 64


def verdict(passed: bool, seen: str, mend: str) -> Finding:
    return ("ok", seen) if passed else ("FAILED", f"{seen}. {mend}")


def check_driver() -> Finding:
    try:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        listing = subprocess.run(query, capture_output=True, text=True, timeout=60)
    except FileNotFoundError:
        return "skipped", "driver: nvidia-smi is not installed, so this runs on CPU ranks"
    answer = listing.stdout.strip().partition("\n")[0] or "no answer"
    seen = f"driver: {answer}; torch sees {torch.cuda.device_count()} GPUs"
    return verdict(ON_GPU, seen, f"Install a driver for CUDA {torch.version.cuda}, and a CUDA build of torch.")


def check_pins() -> Finding:
    pins = dict(line.split("==") for line in (ROOT / "requirements.txt").read_text().splitlines() if "==" in line)
    wrong = []
    for name, wanted in pins.items():
        try:
            found = importlib.metadata.version(name).partition("+")[0]
        except importlib.metadata.PackageNotFoundError:
            found = "missing"
        if found != wanted and (ON_GPU or (name, found) != ("vllm", "missing")):
            wrong.append(f"{name} is {found}, not {wanted}")
    return verdict(
        not wrong, f"pins: {'; '.join(wrong) or 'as in requirements.txt'}", "Run pip install -r requirements.txt."
    )


def on_ranks(stage: str, folder: Path, minutes: int) -> bool:
    command = [*launch_command(RANKS, ON_GPU), "-m", "scripts.gpu_check", "--stage", stage, "--folder", str(folder)]
    environment = os.environ | ({} if ON_GPU else {"DS_ACCELERATOR": "cpu"})
    with (folder / f"{stage}.log").open("w") as log:
        launch = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log)
        try:
            return launch.wait(minutes * 60) == 0
        except subprocess.TimeoutExpired:
            launch.terminate()  # the launcher passes it on to its ranks
            return False


def rank_collectives() -> None:
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if ON_GPU else "cpu")
    if ON_GPU:
        torch.cuda.set_device(device)
    torch.distributed.init_process_group("nccl" if ON_GPU else "gloo")
    ones = torch.ones(1 << 24, device=device)
    torch.distributed.all_reduce(ones)
    if not ones.eq(RANKS).all():
        sys.exit("The sum over the ranks is wrong.")
    torch.distributed.destroy_process_group()


def rank_train(folder: Path, steps: int) -> None:
    peak = 0

    def watch_gpu() -> None:  # the driver's figure, since torch's leaves out vLLM, NCCL and the context
        nonlocal peak
        while True:
            free, total = torch.cuda.mem_get_info(int(os.environ["LOCAL_RANK"]))
            peak = max(peak, total - free)
            time.sleep(0.02)

    if ON_GPU:
        threading.Thread(target=watch_gpu, daemon=True).start()
    train_grpo.main(["--config", str(folder / "recipe.yaml"), "--max_steps", str(steps)])
    peak = peak or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    write_text(folder / f"peak-{steps}-{os.environ['RANK']}.json", json.dumps(peak))


def check_training(model: str, folder: Path) -> Iterator[Finding]:
    content = {
        "model_name_or_path": model,
        "output_dir": str(folder / "run"),
        "learning_rate": 1e-4,  # large, so that an engine with stale weights shows
        "lr_scheduler_type": "constant",
        "num_generations": 4,
        "per_device_train_batch_size": 4,
        "max_completion_length": 256 if ON_GPU else 16,
        "use_vllm": HAS_VLLM,
        "vllm_enable_sleep_mode": ON_GPU,
        "vllm_importance_sampling_mode": "token_truncate",
        "data": {"source": "builtin:arithmetic", "max_prompt_length": _PROMPT_TOKENS, "answer_format": "free"},
        "rewards": {"cosine": None, "benchmarks/first_token.py:first_token": None},  # so that no group is flat
    }
    write_text(folder / "recipe.yaml", yaml.safe_dump(content))
    for stage, what in (("first", "two ZeRO-3 steps and a save"), ("resumed", "a resume and a third step")):
        passed = on_ranks(stage, folder, minutes=20)
        passed = passed and (stage == "first" or "Resuming from" in (folder / "resumed.log").read_text())
        yield verdict(passed, f"training: {what} on {RANKS} ranks", f"See {folder / stage}.log.")
        if not passed:
            return
    if HAS_VLLM:
        gap = max(row[GAP] for row in read_jsonl(folder / "run" / "metrics.jsonl"))
        seen = f"vLLM: its log-probabilities are within {gap:.1e} of the trainer's, on average"
        yield verdict(gap < 0.08, seen, "Its weights do not follow the trainer's: check the pins.")
    else:
        yield "skipped", "vLLM: none is installed that runs on this machine"
    yield (
        ("ok", "vLLM: slept and woke") if ON_GPU and HAS_VLLM else ("skipped", "vLLM's sleep and wake: they need a GPU")
    )

    recipe = load_recipe(folder / "recipe.yaml", [], REWARDS)
    hardware = replace(detect_hardware(), gpus=RANKS, zero_stage=3)
    estimate = estimate_memory(recipe, model_folder(model), hardware, _PROMPT_TOKENS).peak
    peak = max(json.loads(file.read_text()) for file in folder.glob("peak-*.json"))
    seen = f"memory: a peak of {peak / GB:.2f} GB a rank, beside an estimate of {estimate / GB:.2f} GB"
    if ON_GPU:
        yield verdict(
            peak < 1.25 * estimate, seen, "Check that nothing else uses the GPUs, or allow for the difference."
        )
    else:
        yield "skipped", f"{seen}; not compared, since on a CPU the peak includes Python and its libraries"


def check_packing(model: str) -> Finding:
    from transformers import AutoModelForCausalLM
    from trl.trainer.utils import add_fused_lm_head

    from reason_rl.scoring.attention import PACKED_ATTENTION
    from reason_rl.scoring.log_probs import score_pack
    from reason_rl.scoring.packing import Row

    folder, device = model_folder(model), torch.device("cuda" if ON_GPU else "cpu")
    if reason := why_not_packable(read_config(folder)):
        return "skipped", f"packing: {reason}"
    draw = random.Random(0)
    # Completions both shorter and longer than their prompt, which take different kernels.
    prompts = [tuple(draw.choices(range(10, 250), k=length)) for length in (40, 150)]
    rows = [Row(prompt, draw.choices(range(10, 250), k=length)) for prompt in prompts for length in (20, 70, 200)]
    results, dtype = [], "bfloat16" if ON_GPU else "float32"
    for attention, packs in ((PACKED_ATTENTION, [rows]), ("sdpa", [[row] for row in rows])):
        loaded = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation=attention).to(device)
        add_fused_lm_head(loaded)
        log_probs = torch.cat([score_pack(loaded, pack, device)[0] for pack in packs])
        # The embeddings' gradient has passed back through every layer's attention.
        [gradient] = torch.autograd.grad(log_probs.sum(), loaded.get_input_embeddings().weight)
        results.append((log_probs.detach(), gradient.float()))
    (packed, packed_gradient), (stock, stock_gradient) = results
    gap, error = (packed - stock).abs().mean(), (packed_gradient - stock_gradient).norm() / stock_gradient.norm()
    seen = (
        f"packing: log-probability {packed.mean():.4f} packed and {stock.mean():.4f} stock, {gap:.1e} apart a token; "
        f"gradients {error:.1e} apart"
    )
    agree = gap < 0.1 and error < 0.25 if ON_GPU else max(gap, error) < 1e-4
    return verdict(bool(agree), seen, "Set training.packing: false on this machine.")


def run_checks(model: str, folder: Path) -> Iterator[Finding]:
    yield check_driver()
    yield check_pins()
    connected = on_ranks("collectives", folder, minutes=3)
    seen = f"{'NCCL' if ON_GPU else 'gloo'}: an all-reduce over {RANKS} ranks"
    yield verdict(connected, seen, f"See {folder / 'collectives.log'}, and try again with NCCL_DEBUG=INFO.")
    if not ON_GPU:
        yield "skipped", "NCCL: it needs GPUs"
    if connected:
        yield from check_training(model, folder)
    yield check_packing(model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub name or a folder")
    parser.add_argument("--stage", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.stage == "collectives":
        rank_collectives()
    elif options.stage:
        rank_train(options.folder, steps=2 if options.stage == "first" else 3)
    else:
        folder, failed = Path(tempfile.mkdtemp(prefix="gpu-check-")), False
        with exit_on_user_error():
            for status, seen in run_checks(options.model, folder):
                say(f"{status:8}{seen}")
                failed |= status == "FAILED"
        if failed:
            sys.exit(1)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
