"""The rows follow lighteval 0.13.0: `Doc`, `ModelResponse` and `DetailsLogger.Detail`, saved by `asdict`."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.evaluation.commands import refusal, score_file

CODE_METRIC = "codegen_pass@1:16"


def detail(query, texts, metric, choices=("",), gold_index=0, task="lcb:codegeneration|0", **response):
    doc = {"query": query, "choices": choices, "gold_index": gold_index, "instruction": None, "images": None}
    doc |= {"specific": {"inputs": ["1\n"], "outputs": ["2\n"], "fn_name": None}, "id": "0", "task_name": task}
    doc |= {"fewshot_samples": [], "sampling_methods": ["GENERATIVE"], "generation_size": 32768, "num_samples": 1}
    model_response = {"input": f"<|user|>{query}<|assistant|>", "input_tokens": [1, 2], "text": texts}
    model_response |= {"output_tokens": [[7] * len(text) for text in texts], "text_post_processed": texts}
    model_response |= {"reasonings": [], "logprobs": [], "logits": None, "truncated_tokens_count": 0, **response}
    return {"doc": doc, "metric": metric, "model_response": model_response}


def score_details(details, folder, *flags):
    file = folder.parent / "details_lcb:codegeneration|0_2026-01-02T03-04-05.678901.parquet"
    pq.write_table(pa.Table.from_pylist(details), file)
    return score_file(file, folder, *flags)


def test_livecodebench_verdicts_and_lengths_are_read(tmp_path):
    details = [detail("a", ["x" * 10], {CODE_METRIC: 1.0}), detail("b", ["x" * 30], {CODE_METRIC: 0.0})]
    summary, samples = score_details(details, tmp_path / "out", "--max_tokens", 30)
    figures = summary["benchmarks"]["lcb:codegeneration|0"]
    assert [sample["correct"] for sample in samples] == [True, False]
    assert (summary["length_unit"], figures["mean_length_right"], figures["mean_length_wrong"]) == ("tokens", 10, 30)
    assert (figures["truncation_rate"], figures["majority_vote"]) == (0.5, None)
    assert summary["notes"] == [f"The verdicts are lighteval's {CODE_METRIC}."]


def test_a_mean_over_samples_gives_pass_at_k_but_no_verdict_for_each(tmp_path):
    details = [detail("a", ["x"] * 3, {CODE_METRIC: 1 / 3}), detail("b", ["y"] * 3, {CODE_METRIC: 0.0})]
    summary, samples = score_details(details, tmp_path / "out")
    figures = summary["benchmarks"]["lcb:codegeneration|0"]
    assert [sample["correct"] for sample in samples] == [None] * 3 + [False] * 3
    assert figures["pass_at_k"] == pytest.approx({"1": 1 / 6, "2": 1 / 3, "3": 1 / 2})
    assert (figures["mean_length_wrong"], figures["truncation_rate"]) == (None, None)
    assert score_file(tmp_path / "out" / "samples.jsonl", tmp_path / "again")[1] == samples


@pytest.mark.parametrize(
    ("choices", "gold_index", "right", "wrong"),
    [
        pytest.param(["025"], 0, r"the final answer is: $\boxed{25}$. I hope it is correct", "26", id="aime24"),
        pytest.param(
            [r"ANSWER: With 3 left, $\boxed{\frac{1}{2}}$ of 8."], 0, "ANSWER: 0.5", "ANSWER: 8", id="math_500"
        ),
        pytest.param([" 9 * 2 = <<9*2=18>>18\n#### 18"], 0, "She makes $18.", "She makes $9.", id="gsm8k"),
        pytest.param(list("ABCD"), 2, "Answer: C", "Answer: A", id="gpqa:diamond"),
        pytest.param("ABCDEFGHIJ", 8, "Answer: I", "Answer: J", id="mmlu_pro"),
    ],
)
def test_tasks_with_a_reference_are_judged_here(tmp_path, choices, gold_index, right, wrong):
    summary, samples = score_details([detail("q", [right, wrong], {"em": 0}, choices, gold_index)], tmp_path / "out")
    assert [sample["correct"] for sample in samples] == [True, False]
    assert "lighteval's own are em 0.000" in summary["notes"][0]


def test_a_named_metric_stands_in_for_our_judge(tmp_path, capsys):
    details = [detail("q", ["ANSWER: 2"], {"em": 0, "f1": 0.3}, ["2"])]
    assert score_details(details, tmp_path / "out", "--metric", "em")[0]["accuracy"] == 0
    assert "one of its own: em, f1" in refusal(capsys, score_details, details, tmp_path / "b", "--metric", "acc")
    assert "no share of its 1 samples" in refusal(capsys, score_details, details, tmp_path / "c", "--metric", "f1")


def test_an_endpoint_without_tokens_and_a_prefilled_thought_are_read(tmp_path):
    details = [detail("q", [r"\boxed{2}", "</think>2"], {"em": 1}, ["2"], input="q<think>\n", output_tokens=[])]
    summary, samples = score_details(details, tmp_path / "out")
    assert ([sample["correct"] for sample in samples], summary["length_unit"]) == ([False, True], "characters")


def test_other_layouts_are_refused(tmp_path, capsys):
    old = [{"full_prompt": "q", "predictions": ["2"], "metrics": {"em": 1}}]
    assert "older lighteval" in refusal(capsys, score_details, old, tmp_path / "a")
    assert "generative task" in refusal(capsys, score_details, [detail("q", [], {"acc": 1})], tmp_path / "b")
    (tmp_path / "cut.parquet").write_bytes(b"PAR1 and no more")
    assert "not a whole parquet file" in refusal(capsys, score_file, tmp_path / "cut.parquet", tmp_path / "c")
