"""What tells one model or data file from another: its content, so a copy is the same and a retrained folder is not."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from reason_rl.storage import fingerprint

_DEFINING_FILES = (
    "*.safetensors",
    "pytorch_model*.bin",
    "adapter_model.bin",
    "*config.json",
    "chat_template.*",
    "tokenizer.*",
)


def model_identity(folder: Path) -> str:
    """A Hub model's commit, which is known without its weights; else a hash of the weights, settings and tokenizer."""
    if folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("models--"):
        return folder.name
    return hash_files(sorted({path for pattern in _DEFINING_FILES for path in folder.glob(pattern)}))


def hash_files(paths: Iterable[Path]) -> str:
    def digest(path: Path) -> str:
        status = path.stat()
        return _digest(path.absolute(), status.st_size, status.st_ctime_ns)

    with ThreadPoolExecutor(8) as threads:
        return fingerprint(list(threads.map(digest, paths)))


@cache
def _digest(path: Path, _size: int, _changed_at: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
