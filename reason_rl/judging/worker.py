"""A judge's worker process. It answers each job twice: when it is ready to begin, and with the outcome."""

import ctypes
import importlib
import os
import pickle
import resource
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def serve(connection: Connection, timeout: float, memory_mb: int) -> None:
    _, ceiling = resource.getrlimit(resource.RLIMIT_AS)
    while True:
        request = connection.recv_bytes()
        try:
            resource.setrlimit(resource.RLIMIT_AS, (ceiling, ceiling))
            name, arguments = pickle.loads(request)
            judge = importlib.import_module(f"reason_rl.judging.{name}")
            judge.prepare(*arguments)
        except Exception:
            connection.send(traceback.format_exc())
            continue
        _limit_memory(memory_mb, ceiling)
        connection.send(None)
        # CPU time, so that a busy machine changes no verdict. SIGPROF ends the process even inside a C loop.
        signal.setitimer(signal.ITIMER_PROF, timeout)
        outcome: tuple[float, str | None]
        try:
            outcome = judge.score(*arguments), None
        except MemoryError:
            outcome = 0.0, "crash"
        except Exception:
            outcome = 0.0, "error"
        signal.setitimer(signal.ITIMER_PROF, 0)
        connection.send(outcome)


def _limit_memory(memory_mb: int, ceiling: int) -> None:
    """The cap comes on top of the loaded libraries. It needs Linux."""
    with suppress(OSError, ValueError):
        loaded = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (loaded + memory_mb * 2**20, ceiling))


def main(descriptor: str, parent: str, timeout: str, memory_mb: str) -> None:
    # A scheduler signals every process of a job, and training still needs verdicts until it has saved.
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGUSR1:
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() == int(parent):
        with suppress(EOFError, ConnectionError):
            serve(Connection(int(descriptor)), float(timeout), int(memory_mb))


if __name__ == "__main__":
    main(*sys.argv[1:])
