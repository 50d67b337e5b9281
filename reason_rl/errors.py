"""Faults that the user can mend, shown without a traceback."""

import difflib
import errno
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from reason_rl.terminal import printable


class UserError(ValueError):
    """One or more faults, each naming its place, its cause and its mend."""

    def __init__(self, *faults: str) -> None:
        super().__init__(*faults)
        self.faults = list(dict.fromkeys(faults))

    def __str__(self) -> str:
        return "\n".join(self.faults)


class Faults:
    """Collects the faults of independent checks, so that one launch reports them all."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, *faults: str) -> None:
        self.found.extend(faults)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.found.extend(error.faults)

    def raise_any(self) -> None:
        if self.found:
            raise UserError(*self.found)


def suggestion(word: str, known: Iterable[str]) -> str:
    """' Did you mean x?' for the nearest known word, or nothing."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.6)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__


def is_disk_full(error: BaseException | None) -> bool:
    """torch and safetensors wrap the system's error in their own, sometimes keeping only its words."""
    if error is None:
        return False
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return True
    signs = ("No space left on device", "Disk quota exceeded", "File too large", "file write failed")
    return any(sign in str(error) for sign in signs) or is_disk_full(error.__cause__ or error.__context__)


@contextmanager
def exit_on_user_error(wait_seconds: float = 0) -> Iterator[None]:
    """Wraps a command's body: a fault of the user's ends it with its message and status 2.

    A rank that waits first is usually ended by its launcher, once another has reported the same fault.
    """
    try:
        yield
    except UserError as error:
        time.sleep(wait_seconds)
        _refuse(error.faults)
    except Exception as error:
        if not is_disk_full(error):
            raise
        mend = "What was saved before is intact: free some space and run the same command again."
        _refuse([f"the disk is full ({first_line(error)}). {mend}"])


def _refuse(faults: Iterable[str]) -> NoReturn:
    message = "\n".join(f"error: {printable(fault)}" for fault in faults)
    print(message, file=sys.stderr, flush=True)
    # The launcher's own report scrolls that away, but it ends with what a rank leaves in this file.
    if for_launcher := os.environ.get("TORCHELASTIC_ERROR_FILE"):
        from reason_rl.storage import write_text  # which imports this module

        with suppress(OSError):
            write_text(Path(for_launcher), json.dumps({"message": f"none\n{message}", "timestamp": int(time.time())}))
    sys.exit(2)
