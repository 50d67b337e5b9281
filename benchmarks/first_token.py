"""A reward that a script can set, through each completion's first token."""

from collections.abc import Sequence


def first_token(completion_ids: Sequence[Sequence[int]]) -> list[float]:
    return [ids[0] % 8 / 8 for ids in completion_ids]
