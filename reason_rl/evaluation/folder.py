"""An evaluation's folder. It is finished once it holds both `summary.json` and `samples.jsonl`."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from reason_rl import __version__
from reason_rl.errors import UserError
from reason_rl.evaluation.samples import Results
from reason_rl.evaluation.summary import summarise
from reason_rl.problems.files import Row
from reason_rl.storage import atomic_path, read_json, read_jsonl, write_json, write_jsonl
from reason_rl.terminal import shorten

FORMAT = 1  # of both files
SUMMARY, SAMPLES = "summary.json", "samples.jsonl"


def finished_summary(folder: Path, settings: Mapping[str, Any]) -> dict[str, Any] | None:
    """The summary, if these settings already ran to the end here. Refuses a folder that holds other results."""
    if not (folder / SUMMARY).exists():
        if (folder / SAMPLES).exists():
            raise UserError(f"{folder} already holds a {SAMPLES}, which would be lost. Choose another --output_dir.")
        return None
    summary = _read_summary(folder)
    if changes := differences(_without_model_name(summary["settings"]), _without_model_name(settings)):
        raise UserError(
            f"{folder} holds an evaluation with other settings ({'; '.join(changes[:5])}). It is never overwritten: "
            "choose another --output_dir."
        )
    return summary if (folder / SAMPLES).exists() else None


def _without_model_name(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """A model is known by its content, so one that has moved is the same."""
    return {**settings, "model": {**settings["model"], "name": None}} if "model" in settings else settings


def write_evaluation(
    folder: Path, rows: Iterable[Row], settings: Mapping[str, Any], notes: list[str]
) -> dict[str, Any]:
    """Streams the rows to disk and returns their summary. `notes` may grow until the last row is drawn."""
    results = Results()

    def counted() -> Iterator[Row]:
        for row in rows:
            results.add(row)
            yield row

    # The samples appear last, so a samples.jsonl without a summary is never ours to replace.
    with atomic_path(folder / SAMPLES) as scratch:
        write_jsonl(scratch, counted())
        summary = {**summarise(results), "notes": notes, "settings": settings, "reason_rl": __version__}
        write_json(folder / SUMMARY, summary, FORMAT)
    return summary


def read_evaluation(folder: Path) -> tuple[dict[str, Any], Results]:
    if not ((folder / SUMMARY).is_file() and (folder / SAMPLES).is_file()):
        raise UserError(
            f"{folder} holds no finished evaluation. Name the folder with {SUMMARY} and {SAMPLES} that "
            "evaluate_model.py printed; to finish one that was cut short, run its command again."
        )
    summary = _read_summary(folder)
    mend = f"Restore it, or make a new evaluation of it with `score {folder / SAMPLES}`."
    try:
        results = Results(read_jsonl(folder / SAMPLES))
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(f"{folder / SAMPLES} has a row that reason-rl did not write. {mend}") from None
    found, expected = len(results.outcomes()), sum(each["completions"] for each in summary["benchmarks"].values())
    if found != expected:
        raise UserError(f"{folder / SAMPLES} has {found} completions, but {SUMMARY} counts {expected}. {mend}")
    return summary, results


def _read_summary(folder: Path) -> dict[str, Any]:
    summary = read_json(folder / SUMMARY, FORMAT)
    if not all(isinstance(summary.get(key), dict) for key in ("benchmarks", "settings")):
        raise UserError(f"{folder / SUMMARY} is not an evaluation's summary. Choose another folder.")
    return summary


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Each setting that differs, as 'key: old, then new'."""
    found = []
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            found += differences(before, after, f"{prefix}{key}.")
        elif before != after:
            found.append(f"{prefix}{key}: {_shown(before)}, then {_shown(after)}")
    return found


def _shown(value: Any) -> str:
    if value is None:
        return "unset"
    return "set" if isinstance(value, Mapping) else shorten(repr(value), 80)
