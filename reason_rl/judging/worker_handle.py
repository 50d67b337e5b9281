"""The pool's side of one worker process: starts it, waits for it, and replaces it when it dies."""

import os
import signal
import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

ATTEMPTS = 3
START_UP_SECONDS = 300.0  # importing sympy from a cold network disk, on every rank at once
# The worker enforces its deadline in CPU time. This multiple of it, by the clock, catches one that is stuck idle.
CLOCK_FACTOR = 6

_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",  # sympy's results can depend on the order of a set
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "MPLBACKEND": "agg",
    "PYTHONWARNINGS": "ignore",
}


class WorkerHandle:
    """One thread calls `run` and `stop`, and must outlive the process: Linux ends a worker with that thread."""

    def __init__(self, timeout: float, memory_mb: int) -> None:
        self._timeout = timeout
        self._memory_mb = memory_mb
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._retired = False

    @property
    def pid(self) -> int | None:
        running = self._running
        return running[0].pid if running and running[0].poll() is None else None

    def run(self, request: bytes) -> tuple[float, str | None]:
        """A job's score and failure. A worker that cannot even begin raises, since every verdict would be lost."""
        for _ in range(ATTEMPTS):
            if self.pid is None:
                self.stop()
            process, connection = self._running or self._start()
            began = False
            try:
                if self._retired:
                    break
                connection.send_bytes(request)
                if connection.poll(START_UP_SECONDS):
                    if fault := connection.recv():
                        raise RuntimeError(f"A judge's worker could not load what it needs:\n{fault}")
                    began = True
                    if connection.poll(self._timeout * CLOCK_FACTOR + 1):
                        return connection.recv()
            except (EOFError, OSError):
                self.stop()
                if process.returncode != -signal.SIGPROF:
                    continue
            self.stop()
            if began:
                return 0.0, "timeout"
        if self._retired:
            raise RuntimeError("The judge pool was closed before this verdict was ready.")
        if not began:
            raise RuntimeError(f"A judge's worker failed to start {ATTEMPTS} times (status {process.returncode}).")
        return 0.0, "crash"

    def retire(self) -> None:
        """Interrupts `run` for good, from any thread."""
        self._retired = True
        if running := self._running:
            running[0].kill()

    def stop(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            process.kill()
            process.wait()
            connection.close()

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        """A new interpreter rather than multiprocessing's spawn, which would import the user's script again."""
        ours, theirs = Pipe()
        search_path = os.pathsep.join([*map(str, sys.path), str(Path(__file__).parents[2])])
        settings = theirs.fileno(), os.getpid(), self._timeout, self._memory_mb
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "reason_rl.judging.worker", *map(str, settings)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | _ENVIRONMENT | {"PYTHONPATH": search_path},
                start_new_session=True,
            )
        self._running = process, ours
        return self._running
