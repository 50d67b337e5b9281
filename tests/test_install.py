"""The project as it is installed outside the checkout. Its dependencies are this environment's."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def run(*command, cwd, **env):
    result = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install") / "reason-rl"
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".*", "runs", "data", "build", "*.egg-info", "__pycache__")
    )
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "Copy", cwd=folder)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_installed_commands_run_a_shipped_recipe_by_name(repository, tmp_path, tiny_model, way):
    source, site = f"git+file://{repository}", tmp_path / "site"
    if way == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, cwd=repository)
        source = next(tmp_path.glob("*.whl"))
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
        source,
        cwd=tmp_path,
    )
    installed = {"cwd": tmp_path, "PYTHONPATH": str(site)}
    small = ("--model_name_or_path", tiny_model, "--max_steps", "1", "--data.validation", "4")

    assert "held-out  accuracy" in run(site / "bin" / "train-grpo", "--config", "quickstart", *small, **installed)

    assert (tmp_path / "runs" / "quickstart" / "report.html").exists()
    for command in ("data-prep", "evaluate-model"):
        assert "--config" in run(site / "bin" / command, "--help", **installed)
    for shipped in ("accelerate_configs/zero3.yaml", "shipped_recipes/cpu/hapo.yaml"):
        assert (site / "reason_rl" / shipped).exists()
    modules = {path.relative_to(ROOT) for path in (ROOT / "reason_rl").rglob("*.py")}
    assert [module for module in modules if not (site / module).exists()] == []
