"""What many tests share: public data, case files, tiny models and running the root scripts."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.tiny_model import CHAT_TEMPLATE as CHAT_TEMPLATE
from benchmarks.tiny_model import save_tiny_model as save_tiny_model
from scripts.ranks import free_port as free_port
from scripts.ranks import vllm_runs_on_cpu

ROOT = Path(__file__).resolve().parent.parent
CASES = ROOT / "tests" / "cases"
PUBLIC_DATA = Path(os.environ.get("REASON_RL_TEST_DATA", ROOT.parent / "shared" / "data"))
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

OFFLINE_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
}
# DeepSpeed and vLLM on a CPU, with all traffic on loopback.
CPU_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "-1",  # vLLM takes an empty one for a GPU that is yet to be assigned
    "DS_ACCELERATOR": "cpu",
    "OMP_NUM_THREADS": "1",
    "TORCH_COMPILE_DISABLE": "1",
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}

needs_vllm = pytest.mark.skipif(
    not vllm_runs_on_cpu(),
    reason="no vLLM with CPU kernels: see .ci/install_cpu_vllm, or on a GPU run `make gpu-check`",
)


def public_data(name):
    path = PUBLIC_DATA / name
    if not path.exists():
        pytest.skip(f"the public data file {name} is absent: set REASON_RL_TEST_DATA to its folder")
    return path


def read_lines(path):
    with Path(path).open(encoding="utf-8") as file:
        return [json.loads(line) for line in file if line.strip()]


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def golden(section):
    """A section's cases and its tolerance."""
    content = json.loads((CASES / "golden.json").read_text())[section]
    return content["cases"], content["abs_tol"]


def run_python(*arguments, cwd=ROOT, env=None, check=True, timeout=600):
    """Runs `python arguments...` on the CPU; `.stdout` holds both streams."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # DeepSpeed compiles with ninja
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | CPU_ENVIRONMENT | {"PYTHONPATH": str(ROOT), "PATH": path} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
    )
    if check:
        assert result.returncode == 0, result.stdout[-8000:]
    return result
