"""This process's part in an `accelerate launch`. It is read from the environment: no process group is ever formed."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from reason_rl.errors import UserError
from reason_rl.recipe import Recipe


@dataclass(frozen=True)
class Launch:
    rank: int
    local_rank: int
    processes: int
    gpus_per_engine: int

    @classmethod
    def current(cls, recipe: Recipe) -> Self:
        uses_vllm = recipe.trl["use_vllm"] and not recipe.generation.server_url
        gpus = recipe.trl["vllm_tensor_parallel_size"] if uses_vllm else 1
        if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
            return cls(0, 0, 1, gpus)
        rank, processes = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        on_this_node = int(os.environ.get("LOCAL_WORLD_SIZE", processes))
        if processes > 1 and on_this_node % gpus:
            raise UserError(
                f"{recipe.path}: vllm_tensor_parallel_size is {gpus}, which does not divide the {on_this_node} "
                "processes on this node. Launch one process a GPU, in a multiple of that size."
            )
        return cls(rank, int(os.environ.get("LOCAL_RANK", rank)), processes, gpus)

    @property
    def engines(self) -> int:
        return max(1, self.processes // self.gpus_per_engine)

    def share(self, ids: Iterable[str]) -> set[str]:
        """Dealt in turn, since a hash would split 30 problems badly. One process drives all the GPUs of an engine."""
        engine, place = divmod(self.rank, self.gpus_per_engine)
        return set() if place else set(sorted(set(ids))[engine :: self.engines])


@contextmanager
def turn(path: Path, wait: bool) -> Iterator[bool]:
    """Lets one process of a launch at a time into a step. Yields False where another is in it and `wait` is off."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            mine = True
        except BlockingIOError:
            mine = False
        yield mine
