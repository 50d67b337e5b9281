"""Reads a file of completions: the user's own rows, or the `samples.jsonl` of an evaluation."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from reason_rl.errors import Faults, UserError, suggestion
from reason_rl.evaluation.samples import READ_VERDICTS, Completion
from reason_rl.judging import Verdict
from reason_rl.judging.tags import opens_think
from reason_rl.problems.columns import Column, UnusableRow, cell, cell_text, parsed, read_answer, read_messages
from reason_rl.problems.files import Row, file_rows, plain_name
from reason_rl.problems.problem import Problem, problem_id
from reason_rl.terminal import shorten

OPENING_ROWS = 64  # the columns are told from these
# The first name that the file has is taken.
_USUAL = {
    "answer": ("answer", "ground_truth", "reward_model.ground_truth"),
    "completion": ("completion", "completions", "response", "responses"),
    "prompt": ("prompt", "question", "problem"),
    "problem_id": ("problem_id",),
    "benchmark": ("benchmark",),
    "tokens": ("tokens", "completion_tokens", "completion_ids"),
    "finished": ("finished", "finish_reason"),
}
# As pandas and spreadsheets write a whole number: 1200, 1200.0, 1,200 or 1.2E+03. But 1.000 could be 1 or 1000.
_COUNT = re.compile(r"\d{1,9}(?:\.00?)?|\d{1,3}(?:[,\s]\d{3}){1,2}|\d\.\d{1,9}[eE]\+?0?\d")
_ENDINGS = {"true": True, "1": True, "yes": True, "stop": True, "eos": True, "tool_calls": True}
_ENDINGS |= {"false": False, "0": False, "no": False, "length": False, "max_tokens": False, "abort": False}


def read_completions(path: Path, named: dict[str, str | None], notes: list[str]) -> Iterator[Completion]:
    """One item a completion, in the file's order. `named` holds the columns that the user chose."""
    usual = {plain_name(name) for name in chain(*_USUAL.values(), filter(None, named.values()))}
    rows = file_rows(path, usual)
    opening = list(islice(rows, OPENING_ROWS))
    if not opening:
        raise UserError(f"{path} has no rows. It needs one for each completion, with `answer` and `completion`.")
    layout = _Layout(_find_columns(path, [row for _, row in opening], named))
    unprompted = 0
    for number, (origin, row) in enumerate(chain(opening, rows), 1):
        completions = layout.completions(row, origin, number)
        unprompted += len(completions) == 1 and not (completions[0].problem.messages or layout.get(row, "problem_id"))
        yield from completions
    if unprompted:
        notes.append(
            f"{unprompted:,} rows have no prompt or problem_id, so each counts as a problem of its own. "
            "If several are samples of one problem, the interval is too narrow: add either column."
        )


def _find_columns(path: Path, rows: Sequence[Row], named: dict[str, str | None]) -> dict[str, Column]:
    outer: list[Column] = list(dict.fromkeys((name,) for row in rows for name in row))
    inner = [(name, key) for name, value in rows[0].items() if isinstance(parsed(value), dict) for key in parsed(value)]
    present = {plain_name(".".join(column)): column for column in reversed(outer + inner)}
    names = [name for (name,) in outer]
    columns, faults = {}, Faults()
    for role, usual in _USUAL.items():
        chosen = named.get(role)
        if found := [present[name] for name in ([plain_name(chosen)] if chosen else usual) if name in present]:
            columns[role] = found[0]
        elif chosen or role in ("answer", "completion"):
            faults.add(
                f"{path} has no column {chosen or role}.{suggestion(chosen or role, names)} "
                f"Its columns are: {shorten(', '.join(names), 600)}. Set --{role}_column."
            )
    faults.raise_any()
    return columns


@dataclass(frozen=True)
class _Layout:
    columns: dict[str, Column]

    def get(self, row: Row, role: str) -> Any:
        return cell(row, self.columns[role]) if role in self.columns else None

    def completions(self, row: Row, origin: str, number: int) -> list[Completion]:
        """A row holds one completion, or a list of them."""
        set_aside = cell_text(row.get("set_aside")) or None
        try:
            answer = read_answer(row, self.columns["answer"])
        except UnusableRow as fault:
            answer = ""
            if row.get("judge") not in (READ_VERDICTS, "gym"):  # these may have no reference to begin with
                set_aside = set_aside or fault.detail
        problem = self.problem(row, answer, origin, number)
        value = self.get(row, "completion")
        if value is None or (not isinstance(value, str) and not cell_text(value) and value != [""]):
            set_aside = set_aside or f"{'.'.join(self.columns['completion'])} is missing"
        is_list = isinstance(value, list) and bool(value) and not isinstance(value[0], dict)
        texts = [_reply(item, origin) for item in (value if is_list else [value])]
        tokens, endings = (
            _one_each(self.get(row, role), len(texts), f"{origin}: {role}") if is_list else [self.get(row, role)]
            for role in ("tokens", "finished")
        )
        used = {column[0] for column in self.columns.values() if len(column) == 1}
        inside_thought = bool(problem.messages) and opens_think(problem.messages[-1]["content"])
        return [
            Completion(
                cell_text(self.get(row, "benchmark")) or "completions",
                problem,
                "<think>" + text if inside_thought and not text.lstrip().startswith("<think>") else text,
                _token_count(count, origin),
                _finished(ending, origin),
                _read_verdict(row, origin) if problem.task == READ_VERDICTS else None,
                set_aside,
                {name: value for name, value in row.items() if name not in used},
            )
            for text, count, ending in zip(texts, tokens, endings, strict=True)
        ]

    def problem(self, row: Row, answer: str, origin: str, number: int) -> Problem:
        try:
            messages = read_messages(row, self.columns["prompt"]) if "prompt" in self.columns else []
        except UnusableRow:  # the prompt only tells problems apart
            text = cell_text(self.get(row, "prompt"))
            messages = [{"role": "user", "content": text}] if text else []
        statement = next((message["content"] for message in reversed(messages) if message["role"] == "user"), "")
        identifier = cell_text(self.get(row, "problem_id")) or problem_id(messages or [{"row": number}], answer)
        options = parsed(row.get("judge_options"))
        if not isinstance(options, dict):
            return Problem(identifier, messages, answer, "math", statement, origin=origin)
        task, columns = cell_text(row.get("judge")) or "math", {}
        if task == "gym":
            from reason_rl.problems.gym import read_gym_row

            try:
                columns, options = options, read_gym_row(options).judge_options
            except (KeyError, TypeError, ValueError):
                raise UserError(f"{origin}: judge_options names no reasoning-gym problem. Restore it.") from None
        return Problem(identifier, messages, answer, task, cell_text(row.get("question")), options, columns, origin)


def _reply(value: Any, origin: str) -> str:
    """Text, or the last of a list of chat messages, as TRL logs a completion."""
    if isinstance(value, list) and value and isinstance(value[-1], dict):
        value = value[-1]
    if isinstance(value, dict) and "content" in value:
        thought = value.get("reasoning_content") or value.get("reasoning")
        return (f"<think>{thought}</think>" if thought else "") + _reply(value["content"], origin)
    if isinstance(value, dict | list) and value:
        raise UserError(f"{origin}: the completion is neither text nor a chat message. Set --completion_column.")
    return value if isinstance(value, str) else cell_text(value)


def _one_each(values: Any, count: int, place: str) -> Sequence[Any]:
    if values is None or (count == 1 and not isinstance(values, list)):
        return [values] * count
    if not isinstance(values, list) or len(values) != count:
        raise UserError(f"{place} must list one value for each of the row's {count} completions. Mend or remove it.")
    return values


def _token_count(value: Any, origin: str) -> int | None:
    if isinstance(value := parsed(value), list):
        return len(value)
    if not (text := cell_text(value)):
        return None
    if _COUNT.fullmatch(text) and (count := float(re.sub(r"[,\s]", "", text))).is_integer():
        return int(count)
    raise UserError(f"{origin}: the token count is {shorten(text, 40)}, but must be a whole number such as 1200.")


def _finished(value: Any, origin: str) -> bool | None:
    text = cell_text(value).lower()
    if text and text not in _ENDINGS:
        raise UserError(f"{origin}: finished is {shorten(text, 40)}, but must be true, false, stop or length.")
    return _ENDINGS.get(text)


def _read_verdict(row: Row, origin: str) -> Verdict:
    if not (isinstance(score := row.get("score"), int | float) and 0 <= score <= 1):
        raise UserError(f"{origin} has lighteval as its judge, but no score from 0 to 1. Score its details file.")
    return Verdict(score)
