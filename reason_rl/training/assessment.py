"""From one rank's generated tokens to judged completions. Each is judged once, for every reward and metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reason_rl.judging import JudgePool
from reason_rl.judging.tags import opens_think
from reason_rl.problems.chat import ChatFormat
from reason_rl.problems.problem import Problem
from reason_rl.recipe import Recipe
from reason_rl.reward import Completion
from reason_rl.scoring.packing import Row
from reason_rl.scoring.rlpr import reference_of, reference_scoring_of


@dataclass(frozen=True)
class Assessed:
    completion: Completion
    judge_failed: bool
    looped: bool


def assess(
    recipe: Recipe,
    chat: ChatFormat,
    judge: JudgePool,
    context: int,
    samples: Sequence[tuple[Problem, Sequence[int], Sequence[int]]],  # with the prompt's and the completion's ids
    log_probs: Callable[[list[Row]], Sequence[Any]],
) -> list[Assessed]:
    cap = recipe.trl["max_completion_length"]
    prompts = {problem.id: problem for problem, _, _ in samples}
    rendered = {problem_id: chat.render(problem.messages) for problem_id, problem in prompts.items()}
    drafts, looped = [], []
    for problem, prompt_ids, ids in samples:
        tokens, finished = chat.split_end(ids)
        # Whatever cut a completion short, it earns what it would have at the cap.
        length = len(tokens) if finished else cap
        drafts.append(
            Completion(problem, chat.decode(tokens), length, finished, 0.0, tokens, opens_think(rendered[problem.id]))
        )
        looped.append(not finished and len(tokens) < min(cap, context - len(prompt_ids)))
    verdicts = [judge.submit(draft.problem, draft.with_think(), draft.finished) for draft in drafts]

    probabilities = [0.0] * len(drafts)
    if scoring := reference_scoring_of(recipe):  # the model scores while the workers judge
        end = chat.tokenizer.eos_token
        texts = [
            scoring.after_reasoning(rendered[one.problem.id], one.text, reference_of(one.problem), end, one.prefilled)
            for one in drafts
        ]
        limit = min(recipe.data.max_prompt_length + cap, chat.context_length)
        probabilities = scoring.probabilities(texts, chat.tokenizer, limit, log_probs, [ids for _, ids, _ in samples])
    return [
        Assessed(
            replace(draft, score=verdict.result().score, probability=probability), bool(verdict.result().failure), loops
        )
        for draft, verdict, probability, loops in zip(drafts, verdicts, probabilities, looped, strict=True)
    ]
