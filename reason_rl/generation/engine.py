"""What every back end does: it takes requests one by one, and hands each back as soon as it ends."""

from dataclasses import dataclass
from typing import Protocol

from reason_rl.problems.chat import ChatFormat


@dataclass(frozen=True)
class Request:
    id: str
    prompt_ids: list[int]
    max_tokens: int
    seed: int


@dataclass(frozen=True)
class Reply:
    id: str
    text: str = ""
    length: int = 0  # generated tokens, without the end token
    finished: bool = False
    error: str | None = None  # why the request failed, in which case it is no sample


class Engine(Protocol):
    def submit(self, request: Request) -> None: ...

    def collect(self) -> list[Reply]:
        """Works or waits for a moment, and returns the requests that ended, if any."""

    def close(self) -> None:
        """Drops what is in flight and frees the model's memory."""


def reply_from_ids(request_id: str, ids: list[int], chat: ChatFormat) -> Reply:
    body, finished = chat.split_end(ids)
    return Reply(request_id, chat.decode(body), len(body), finished)
