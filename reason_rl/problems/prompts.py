"""Puts a row's question to the model: system prompt, examples, the row's messages and the instruction."""

import re
from dataclasses import dataclass, field
from typing import Any

from reason_rl.problems.files import Row
from reason_rl.problems.problem import Message, Problem, problem_id
from reason_rl.recipe.data import Data

# A request, as in "put the final answer within \boxed{}". A box to fill in ("$3 + \boxed{} = 5$") is none, and
# neither is the boxed result of an earlier part of the problem.
_ASKS_FOR_BOX = re.compile(
    r"\b(?:answers?|results?|solution|letter|put|place|write|enclose|wrap)\b[^.?\n]{0,80}?"
    r"(?:\b(?:in|within|inside|into|using|with|as|format|form)\b[^.?\n=+]{0,40}?|:\s?\W{0,3})\\boxed"
    r"(?:(?!\s?\{)|\s?\{[\W_]{0,8}\}|\{[^}\n]{0,20}(?:answer|result|letter|dots))"
    r"|\buse\W{1,5}boxed[^.?\n]{0,60}answer|答案[^。\n]{0,20}\\boxed",
    re.IGNORECASE,
)
_ASKS_FOR_LETTER = re.compile(r"\bletter\b[^.?\n]{0,40}\b(?:option|choice|answer)|\$LETTER|\b(?:option|answer) letter")


@dataclass(frozen=True)
class Question:
    """What a row says, before the recipe's additions."""

    messages: list[Message]
    answer: str
    columns: Row  # reads back as this same question, also after a trip through Parquet
    judge_options: dict[str, Any] = field(default_factory=dict)
    system_appendix: str = ""  # stays when the recipe replaces the system message: the list of tools


def marks_asked_for(text: str) -> set[str]:
    """The ways of marking an answer that a text asks for."""
    marks = {"tags"} if "<answer>" in text else set()
    return marks | {"box"} if "\\boxed" in text and _ASKS_FOR_BOX.search(text) else marks


def build_problem(question: Question, data: Data, origin: str) -> Problem:
    own = question.messages
    system = [message for message in own if message["role"] == "system" and message["content"]]
    turns = [message for message in own if message["role"] != "system"]
    last = max(index for index, message in enumerate(turns) if message["role"] == "user")
    statement = turns[last]["content"]
    said = "\n".join([*(message["content"] for message in system if data.system_prompt is None), statement])
    if data.system_prompt is not None:
        text = "\n\n".join(filter(None, [data.system_prompt, question.system_appendix]))
        system = [{"role": "system", "content": text}] if text else []
    additions = [_still_to_say(data.instruction or "", said)]
    if data.task == "choice":
        additions.insert(0, _choice_instruction(said, data))
    turns[last] = {"role": "user", "content": "\n\n".join(filter(None, [statement, *additions]))}
    examples = [
        {"role": role, "content": text}
        for example in data.examples
        for role, text in (("user", example.user), ("assistant", example.assistant))
    ]
    messages = system + examples + turns
    return Problem(
        id=problem_id(messages, question.answer),
        messages=messages,
        answer=question.answer,
        task=data.task,
        statement=statement,
        judge_options=_judge_settings(data) | question.judge_options,
        columns=question.columns,
        origin=origin,
    )


def _judge_settings(data: Data) -> dict[str, Any]:
    if data.task == "gym":
        return {}
    if data.task == "tool_call":
        return {"variant": data.tool_variant}
    return {"answer_format": data.answer_format} | ({} if data.tolerance is None else {"tolerance": data.tolerance})


def _still_to_say(instruction: str, said: str) -> str:
    """The instruction, less the sentences that ask for what the row asks for already."""
    instruction = instruction.strip()
    if not instruction or " ".join(instruction.split()) in " ".join(said.split()):
        return ""
    if not (marks := marks_asked_for(said)):
        return instruction
    sentences = re.split(r"(?<=[.!?]\s)(?=[A-Z])", instruction)
    return "".join(part for part in sentences if not marks_asked_for(part) & marks and part.strip() not in said).strip()


def _choice_instruction(said: str, data: Data) -> str:
    everything = "\n".join([said, data.system_prompt or "", data.instruction or ""])
    if data.answer_format == "marked" and not marks_asked_for(everything):
        return "Put the letter of the correct option in \\boxed{}."
    return "" if _ASKS_FOR_LETTER.search(everything) else "Give the letter of the correct option as your final answer."
