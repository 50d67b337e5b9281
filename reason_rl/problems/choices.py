"""Multiple-choice rows: options in a column, or already in the question."""

import re
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS
from typing import Any

from reason_rl.errors import UserError
from reason_rl.problems.columns import (
    Column,
    Sample,
    UnusableRow,
    cell,
    cell_text,
    parsed,
    read_answer,
    read_messages,
    with_cell,
)
from reason_rl.problems.files import Row
from reason_rl.problems.prompts import Question

_LETTER = re.compile(r"\(?([A-Z])[).]?")
_OPTION_LINE = re.compile(r"^[ \t]*\(?([A-Z])[).:][ \t]+(\S.*)$", re.MULTILINE)


def choice_letter(answer: str) -> str:
    """`B` for `B`, `(B)` or `B.`; otherwise nothing."""
    match = _LETTER.fullmatch(answer)
    return match.group(1) if match else ""


def options_column(sample: Sample) -> Column | None:
    found = filter(None, map(sample.find, ("options", "choices")))
    return next((column for column in found if any(_options(row, column) for row in sample.rows)), None)


def _options(row: Row, column: Column | None) -> list[str]:
    value: Any = parsed(cell(row, column)) if column else None
    if isinstance(value, dict):  # ARC's {"text": [...], "label": [...]}, or {"A": ..., "B": ...}
        value = value.get("text") or [value[label] for label in sorted(value) if value[label] is not None]
    options = [cell_text(option) for option in value] if isinstance(value, list) else []
    # Options may bring their own letters. `A. thaliana` has none, unless the next one starts with B.
    matches = [_OPTION_LINE.fullmatch(option) for option in options]
    if "".join(match[1] for match in matches if match) == LETTERS[: len(options)]:
        return [match[2] for match in matches if match]
    return options


def _options_in(statement: str) -> list[str]:
    """The last run of lines that start A, B, C..."""
    options: list[str] = []
    for letter, text in _OPTION_LINE.findall(statement):
        if letter == "A":
            options = []
        if LETTERS.index(letter) == len(options):
            options.append(text.strip())
    return options if len(options) > 1 else []


class ChoiceReader:
    def __init__(self, sample: Sample) -> None:
        self.question, self.answer = sample.question_column(), sample.answer_column()
        self.options = options_column(sample)
        for row in sample.rows:
            answer, options = cell_text(cell(row, self.answer)), _options(row, self.options)
            if options and answer == str(len(options)) and answer not in options and not self._has_labels(row):
                raise UserError(
                    f"{sample.place}: an answer is {answer} where there are {answer} options, so the answers seem to "
                    "count from 1. Write them as letters, or count from 0."
                )

    def _has_labels(self, row: Row) -> bool:
        return self.options is not None and isinstance(cell(row, (*self.options, "label")), list)

    def __call__(self, row: Row) -> Question:
        messages = read_messages(row, self.question)
        statement, options = messages[-1]["content"], _options(row, self.options)
        if len(options) > len(LETTERS):
            raise UnusableRow("too_many_options", f"{len(options)} options, but only {len(LETTERS)} letters")
        listed = _options_in(statement)
        if options and listed != options:
            lines = "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))
            messages[-1] = {**messages[-1], "content": f"{statement}\n\n{lines}"}
        else:
            options = listed
        letter = self._letter(row, options)
        return Question(messages, letter, with_cell(row, self.answer, letter), {"choices": options})

    def _letter(self, row: Row, options: Sequence[str]) -> str:
        answer = read_answer(row, self.answer)
        letter = choice_letter(answer if answer in options else answer.upper())
        if letter and (not self.options or letter in LETTERS[: len(options)]):
            return letter
        if self.options and self._has_labels(row) and answer in (labels := cell(row, (*self.options, "label"))):
            return LETTERS[labels.index(answer)]
        meanings = {index for index, option in enumerate(options) if option == answer}
        if self.options and answer in map(str, range(len(options))):
            meanings = {int(answer)} if isinstance(cell(row, self.answer), int) else meanings | {int(answer)}
        if len(meanings) != 1:
            raise UnusableRow("not_a_choice", f"the answer {answer[:80]!r} names no single option: write its letter")
        return LETTERS[meanings.pop()]
