"""Tool-call rows in the shapes of xLAM, ToolACE, ToolRL and verl, all put in one prompt format."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from reason_rl.problems.columns import (
    Column,
    Sample,
    UnusableRow,
    cell,
    cell_text,
    parsed,
    read_messages,
    read_turn,
    with_cell,
)
from reason_rl.problems.files import Row
from reason_rl.problems.problem import Message
from reason_rl.problems.prompts import Question
from reason_rl.problems.tool_calls import (
    Call,
    between,
    calls_block,
    calls_text,
    json_calls,
    looks_like_python_calls,
    python_calls,
)

Tool = dict[str, Any]

SYSTEM_PROMPT = """You can call the functions below to serve the user's request.

{tools}

First reason inside <think></think> tags. Then write a single <tool_call></tool_call> block that holds a JSON list \
of all the calls to make, each with its "name" and "arguments". If no function fits, the list is empty. For example:
<think>The user wants the time in Oslo, which get_time gives.</think>
<tool_call>[{{"name": "get_time", "arguments": {{"city": "Oslo"}}}}]</tool_call>"""

_DATE = re.compile(r"(?:The current time is|Today is) [^\n.]{1,60}\.")
_TOOLRL_HISTORY = "**Dialogue Records History**"
_TOOLRL_TOOL = re.compile(r"^\d+\. Name: (.*)\nDescription: ((?s:.*?))\nParameters: (.*)$", re.MULTILINE)
_TOOLRL_TURN = re.compile(r"<(user|tool_call|response|obs)>(.*?)</\1>", re.DOTALL)


def is_tool_data(sample: Sample) -> bool:
    row = sample.rows[0]
    if _is_dialogue(sample):
        return '"parameters"' in cell_text(row.get("system"))
    if _is_toolrl_trace(sample) or (sample.find("tools") and sample.find("answers")):
        return True
    for column in filter(None, map(sample.find, ("reward_model.ground_truth", "ground_truth", "answer"))):
        for row in sample.rows:
            with suppress(UnusableRow):
                if not isinstance(cell(row, column), int | float) and json_calls(cell(row, column)):
                    return True
    return False


def _is_dialogue(sample: Sample) -> bool:
    return {"system", "conversations"} <= set(sample.names) and not sample.source.answer_column


def _is_toolrl_trace(sample: Sample) -> bool:
    return "output" in sample.names and _TOOLRL_HISTORY in cell_text(sample.rows[0].get("input"))


def call_turns(row: Row) -> Iterator[Row]:
    """A ToolACE dialogue cut after each of its call turns. Any other row stays whole."""
    turns = parsed(row.get("conversations"))
    ends = []
    if isinstance(turns, list) and "system" in row and row.get("call_turn") is None:
        with suppress(UnusableRow):
            ends = [index for index, turn in enumerate(_dialogue_turns(row)) if _is_call_turn(turn)]
    for end in ends:
        yield {**row, "conversations": turns[: end + 1], "call_turn": end}
    if not ends:
        yield row


def _dialogue_turns(row: Row) -> list[Message]:
    turns = parsed(row.get("conversations"))
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise UnusableRow("bad_question", "conversations is not a list of turns")
    return [read_turn(turn) for turn in turns]


def _is_call_turn(turn: Message) -> bool:
    return turn["role"] == "assistant" and looks_like_python_calls(turn["content"])


class ToolReader:
    def __init__(self, sample: Sample) -> None:
        self.is_dialogue, self.is_trace = _is_dialogue(sample), _is_toolrl_trace(sample)
        self.tools = sample.find("tools")
        self.is_benchmark = sample.key != "data"
        self.question: Column = ("input",)
        self.answer: Column = ("output",)
        if not self.is_dialogue and not self.is_trace:
            self.question, self.answer = sample.question_column(), sample.answer_column()

    def __call__(self, row: Row) -> Question:
        if self.is_dialogue:
            return _dialogue_question(row)
        messages, reference = read_messages(row, self.question, verbatim=True), cell(row, self.answer)
        if reference != [] and not cell_text(reference):
            raise UnusableRow("no_answer", f"{'.'.join(self.answer)} is empty")
        calls = json_calls(reference)
        if not isinstance(reference, str):
            # As text: Parquet would give every call the arguments of all the others.
            row = with_cell(row, self.answer, calls_text(calls))
        if self.is_trace:
            messages.insert(0, {"role": "system", "content": cell_text(row.get("instruction"))})
        system = messages[0]["content"] if messages[0]["role"] == "system" else ""
        if messages[-1]["content"].startswith(_TOOLRL_HISTORY):
            tools, messages = _toolrl_tools(system), _toolrl_turns(messages[-1]["content"])
        elif self.tools and "<tools>" not in system:
            tools = _tool_list(parsed(cell(row, self.tools)))
            row = with_cell(row, self.tools, json.dumps(tools, ensure_ascii=False))
        elif len(messages) == 1 and isinstance(parsed(cell(row, self.question)), str):
            raise UnusableRow("bad_tools", "the row has no `tools` column and no system message that lists them")
        else:
            listed = between(system, "tools")
            block = f"<tools>\n{listed}\n</tools>" if listed else ""
            return Question(messages, calls_text(calls), row, system_appendix=block)
        unknown = {call["name"] for call in calls} - {tool["name"] for tool in tools}
        if unknown and not self.is_benchmark:
            raise UnusableRow("unknown_tool", f"{min(unknown)} is not on offer")
        return _question(tools, messages, calls, row)


def _tool_list(value: Any) -> list[Tool]:
    if isinstance(value, list) and all(isinstance(tool, dict) for tool in value):
        tools = [tool["function"] if isinstance(tool.get("function"), dict) else tool for tool in value]
        if all(isinstance(tool.get("name"), str) for tool in tools):
            return tools
    raise UnusableRow("bad_tools", "the tools are not a JSON list of functions, each with a `name`")


def _question(tools: Sequence[Tool], messages: list[Message], calls: Sequence[Call], row: Row) -> Question:
    turns = [message for message in messages if message["role"] != "system"]
    if not any(turn["role"] == "user" for turn in turns):
        raise UnusableRow("no_question", "no user turn comes before the call")
    lines = [json.dumps({"type": "function", "function": tool}, ensure_ascii=False) for tool in tools]
    block = "\n".join(["<tools>", *lines, "</tools>"])
    own = [message["content"] for message in messages if message["role"] == "system"]
    system = {"role": "system", "content": "\n\n".join([*own, SYSTEM_PROMPT.format(tools=block)])}
    return Question([system, *turns], calls_text(calls), row, system_appendix=block)


def _dialogue_question(row: Row) -> Question:
    turns, system = _dialogue_turns(row), cell_text(row.get("system"))
    if not turns or not _is_call_turn(turns[-1]):
        raise UnusableRow("no_tool_call", "no turn of this dialogue is a list of calls such as [f(a=1)]")
    start = re.search(r'\[\s*\{\s*"', system)
    try:
        tools = _tool_list(json.JSONDecoder().raw_decode(system, start.start())[0] if start else None)
    except ValueError:
        raise UnusableRow("bad_tools", "the system message does not list its functions as JSON") from None
    names = [tool["name"] for tool in tools]
    messages = [
        {"role": "assistant", "content": calls_block(python_calls(turn["content"], names))}
        if _is_call_turn(turn)
        else turn
        for turn in turns[:-1]
    ]
    # Our system message replaces the dialogue's, but the calls may depend on a date that it states.
    dates = _DATE.findall(system.partition("{")[0])
    messages = [{"role": "system", "content": date} for date in dates] + messages
    return _question(tools, messages, python_calls(turns[-1]["content"], names), row)


def _toolrl_tools(system: str) -> list[Tool]:
    return [
        {"name": name.strip(), "description": description, "parameters": parsed(parameters)}
        for name, description, parameters in _TOOLRL_TOOL.findall(system)
    ]


def _toolrl_turns(history: str) -> list[Message]:
    """ToolRL writes the whole dialogue into one user message."""
    turns: list[Message] = []
    for tag, text in _TOOLRL_TURN.findall(history):
        role = {"user": "user", "obs": "tool"}.get(tag, "assistant")
        content = calls_block(json_calls(text)) if tag == "tool_call" else text.strip()
        if turns and turns[-1]["role"] == role:
            content = f"{turns.pop()['content']}\n{content}"
        turns.append({"role": role, "content": content})
    return turns
