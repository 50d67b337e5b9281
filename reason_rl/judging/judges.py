"""The judge of each task: a verdict at once where that is cheap and safe, else a job for a worker."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from reason_rl.errors import UserError, suggestion
from reason_rl.judging.choice import offered_letters, picked_letter
from reason_rl.judging.equality import MAX_ANSWER, equal_to_any, plain_text
from reason_rl.judging.extraction import extract_answer
from reason_rl.judging.notation import normalise
from reason_rl.judging.references import accepted_answers, reference_answer
from reason_rl.judging.tags import blocks
from reason_rl.judging.tool_calls import judge_tool_call, parse_calls
from reason_rl.judging.verdict import Job, Verdict

if TYPE_CHECKING:
    from reason_rl.problems.problem import Problem

_SENTINELS = {"proof", "prove", "notfound", "not found", "null", "nan", "?", "todo", "see solution", "no answer"}
_PROSE_WORD = re.compile(r"(?<!\S)[a-z]{2,}[.,]?(?!\S)")
_MAX_PROSE_WORDS = 15


class _NeedsAlgebra(Exception):
    pass


def begin_judging(problem: "Problem", text: str, finished: bool) -> Verdict | Job:
    if problem.task not in _JUDGES:
        raise UserError(
            f"The task {problem.task!r} is not one of {', '.join(_JUDGES)}.{suggestion(problem.task, _JUDGES)}"
        )
    return _JUDGES[problem.task](problem, text, finished)


def _is_free(problem: "Problem") -> bool:
    answer_format = problem.judge_options.get("answer_format") or "marked"
    if answer_format not in ("marked", "free"):
        raise UserError(f"answer_format is {answer_format!r}, but must be marked or free.")
    return answer_format == "free"


def _math(problem: "Problem", text: str, finished: bool) -> Verdict | Job:
    prose = problem.task == "text"
    answer = extract_answer(text, finished, _is_free(problem), prose)
    if answer is None:
        return Verdict(0.0)
    references = accepted_answers(problem.answer)
    if prose and answer in references:
        return Verdict(1.0, answer)
    if len(answer) > MAX_ANSWER:
        return Verdict(0.0, answer)
    if prose and plain_text(normalise(answer)) in {plain_text(normalise(r[:MAX_ANSWER])) for r in references} - {""}:
        return Verdict(1.0, answer)
    return _compare(references, answer, float(problem.judge_options.get("tolerance") or 0))


@lru_cache(maxsize=8192)
def _compare(references: tuple[str, ...], answer: str, tolerance: float) -> Verdict | Job:
    try:
        return Verdict(float(equal_to_any(references, answer, tolerance, _leave_to_worker)), answer)
    except _NeedsAlgebra:
        return Job("algebra", (references, answer, tolerance), answer)


def _leave_to_worker(_reference: str, _answer: str, _tolerance: float) -> bool:
    raise _NeedsAlgebra


def _reference_letter(problem: "Problem") -> str:
    return plain_text(normalise(reference_answer(problem.answer)[:MAX_ANSWER])).strip("() ").upper()


def _choice(problem: "Problem", text: str, finished: bool) -> Verdict:
    letter = picked_letter(text, finished, _is_free(problem), problem.judge_options.get("choices"))
    return Verdict(float(letter == _reference_letter(problem)), letter)


def _gym(problem: "Problem", text: str, _finished: bool) -> Job:
    found = blocks(text, "answer")
    answer = found[-1].strip() if found else None
    options = problem.judge_options
    return Job("gym", (options["dataset"], options.get("config") or {}, options["entry"], answer), answer)


def _tool_call(problem: "Problem", text: str, _finished: bool) -> Verdict:
    return judge_tool_call(problem.answer, text, problem.judge_options.get("variant") or "binary")


_JUDGES: dict[str, Callable[["Problem", str, bool], Verdict | Job]] = {
    "math": _math,
    "choice": _choice,
    "text": _math,
    "gym": _gym,
    "tool_call": _tool_call,
}


def perfect_completion(problem: "Problem") -> str:
    """A well-formed completion that earns a full score, but for the gym tasks that store no answer."""
    thought = "<think>\nI work it out.\n</think>\n"
    if problem.task == "tool_call":
        # In JSON a slash may be escaped, which keeps a closing tag inside an argument from ending the block.
        calls = problem.answer.strip().replace("</tool_call>", r"<\/tool_call>")
        return f"{thought}<tool_call>{calls}</tool_call>"
    if problem.task == "gym":
        answer = problem.judge_options.get("entry", {}).get("answer")
        return f"{thought}<answer>{problem.answer if answer is None else answer}</answer>"
    answer = _reference_letter(problem) if problem.task == "choice" else reference_answer(problem.answer)
    marked = answer if problem.task == "text" else rf"\boxed{{{answer}}}"
    return f"{thought}<answer>{marked}</answer>"


def reference_fault(problem: "Problem") -> str | None:
    """Why no completion could be judged against this problem's answer, if that is so."""
    if problem.task == "gym":
        return None
    if problem.task == "tool_call":
        valid = parse_calls(problem.answer) is not None
        return None if valid else "the answer is not a JSON list of calls, each with a name and arguments"
    answer = reference_answer(problem.answer)
    if not answer:
        return "the answer is empty"
    if problem.task == "text" or (problem.task == "math" and answer.isdigit() and len(answer) <= MAX_ANSWER):
        return None
    if problem.task == "choice":
        letters = offered_letters(problem.judge_options.get("choices"))
        return None if _reference_letter(problem) in set(letters) else "the answer is not one of the letters on offer"
    if len(answer) > MAX_ANSWER or len(_PROSE_WORD.findall(answer)) > _MAX_PROSE_WORDS:
        return "the answer is a long text with no box or #### to mark its result"
    words = plain_text(normalise(answer))
    if not words:
        return "the answer is empty"
    if words in _SENTINELS:
        return f"the answer is the placeholder {json.dumps(words)}"
    verdict = begin_judging(problem, perfect_completion(problem), True)
    return None if isinstance(verdict, Verdict) and verdict.correct else "the answer is not judged equal to itself"
