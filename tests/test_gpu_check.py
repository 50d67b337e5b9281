import pytest

from tests.support import run_python


@pytest.mark.slow
def test_the_node_check_runs_on_cpu_ranks_and_says_what_it_skipped(tiny_model):
    output = run_python("-m", "scripts.gpu_check", "--model", tiny_model, check=False).stdout
    for line in (
        "ok      gloo",
        "skipped NCCL",
        "ok      training: a resume",
        "skipped vLLM's sleep",
        "ok      packing",
    ):
        assert line in output, output
    assert "beside an estimate" in output and "FAILED  vLLM" not in output
