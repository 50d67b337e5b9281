"""Reads the details parquet of lighteval 0.13: one row a problem, with `doc`, `model_response` and `metric`."""

import math
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from string import ascii_uppercase
from typing import Any

from reason_rl.errors import UserError, first_line, suggestion
from reason_rl.evaluation.samples import READ_VERDICTS, Completion
from reason_rl.judging import Verdict
from reason_rl.judging.tags import opens_think
from reason_rl.problems.problem import Problem, problem_id

# `doc.specific` stays on disk: LiveCodeBench keeps gigabytes of test cases there.
_COLUMNS = [
    *(f"doc.{name}" for name in ("query", "choices", "gold_index", "task_name")),
    *(f"model_response.{name}" for name in ("input", "text", "output_tokens")),
    "metric",
]


def is_details_file(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(4) != b"PAR1":
            return False
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        names = set(pq.read_schema(path).names)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole parquet file ({first_line(error)}). Copy it again.") from None
    if {"predictions", "metrics", "full_prompt"} <= names:
        raise UserError(f"{path} has the layout of an older lighteval. Make the details with lighteval 0.13.")
    return {"doc", "model_response", "metric"} <= names


def read_details(path: Path, metric: str | None, notes: list[str]) -> Iterator[Completion]:
    """Takes lighteval's verdicts where `metric` is named or the task has no reference, and leaves the rest to judge."""
    import pyarrow.parquet as pq

    own_scores: dict[str, list[float]] = {}
    read_metric = None
    with path.open("rb") as file:
        batches = pq.ParquetFile(file).iter_batches(batch_size=16, columns=_COLUMNS)
        for number, detail in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            origin = f"{path} row {number}"
            doc, response = detail.get("doc") or {}, detail.get("model_response") or {}
            texts = response.get("text")
            if not texts or not isinstance(texts, list) or not isinstance(doc.get("query"), str):
                raise UserError(f"{origin} has no doc.query or no model_response.text. Score a generative task.")
            scores = {name: value for name, value in (detail["metric"] or {}).items() if isinstance(value, int | float)}
            for name, value in scores.items():
                own_scores.setdefault(name, []).append(value)
            problem = _problem(doc, origin, judged_here=metric is None)
            verdict = None
            if problem.task == READ_VERDICTS:
                read_metric = _metric_name(scores, metric, origin)
                verdict = _verdict(scores[read_metric], len(texts), f"{origin}: {read_metric}")
            tokens = response.get("output_tokens") or []
            has_tokens = len(tokens) == len(texts) and all(isinstance(ids, list) for ids in tokens)
            prefix = "<think>" if isinstance(response.get("input"), str) and opens_think(response["input"]) else ""
            benchmark = doc.get("task_name") or "lighteval"
            for index, text in enumerate(texts):
                count = len(tokens[index]) if has_tokens else None
                yield Completion(benchmark, problem, prefix + (text or ""), count, None, verdict)
    if read_metric:
        notes.append(f"The verdicts are lighteval's {read_metric}.")
    elif own_scores:
        means = ", ".join(f"{name} {fmean(values):.3f}" for name, values in own_scores.items())
        notes.append(f"The verdicts are ours; lighteval's own are {means}. Take one of those with --metric.")


def _problem(doc: dict[str, Any], origin: str, judged_here: bool) -> Problem:
    # MMLU-Pro's choices are one string of letters.
    choices = [str(choice).strip() for choice in doc.get("choices") or []]
    gold = doc.get("gold_index")
    answer = choices[gold] if isinstance(gold, int) and 0 <= gold < len(choices) else ""
    task = "choice" if len(choices) > 1 and "".join(choices) == ascii_uppercase[: len(choices)] else "math"
    if not (answer and judged_here):
        task = READ_VERDICTS
    messages = [{"role": "user", "content": doc["query"]}]
    # Its prompts ask for a last line such as "ANSWER: 5", and not for a box.
    options = {"answer_format": "free"}
    return Problem(problem_id(messages, answer), messages, answer, task, doc["query"], options, origin=origin)


def _metric_name(scores: dict[str, float], metric: str | None, origin: str) -> str:
    if metric is None and len(scores) == 1:
        return next(iter(scores))
    if metric is None or metric not in scores:
        cause = f"has no metric {metric}.{suggestion(metric, scores)}" if metric else "has no reference to judge by."
        raise UserError(f"{origin} {cause} Set --metric to one of its own: {', '.join(scores) or 'there is none'}.")
    return metric


def _verdict(share: float, samples: int, place: str) -> Verdict:
    if not (0 <= share <= 1 and math.isclose(share * samples, round(share * samples), abs_tol=1e-4)):
        raise UserError(f"{place} is {share}, which is no share of its {samples} samples. Name another --metric.")
    return Verdict(round(share * samples) / samples)
