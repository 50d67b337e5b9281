"""report.html: one page about a run, with no script and nothing to fetch."""

import html
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reason_rl.errors import UserError
from reason_rl.monitoring.alarms import Alarm, find_alarms
from reason_rl.monitoring.charts import Line, chart, number
from reason_rl.monitoring.curves import Curves, split_rows
from reason_rl.recipe.document import read_document
from reason_rl.storage import read_json, read_jsonl, write_text
from reason_rl.terminal import printable, shorten

SAMPLES_FORMAT = 1
REFRESH_SECONDS = 60
MAX_ALARMS, MAX_GROUPS, MAX_COMPLETIONS, MAX_CHARACTERS = 20, 6, 16, 4100
# Completions are escaped. Should that ever fail, the browser still runs nothing and fetches nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_PHASES = ("generate", "judge", "update", "sync", "wait")


def write_report(output_dir: Path) -> None:
    """Makes the page from the run's recipe.yaml, metrics.jsonl and newest samples, whichever of them exist."""
    rows = list(read_jsonl(output_dir / "metrics.jsonl"))
    training, validation = split_rows(rows)
    alarms = find_alarms(rows)[-MAX_ALARMS:]
    name = _text(output_dir.absolute().name)
    summary, recipe = _recipe(output_dir / "recipe.yaml")
    progress = f"step {training['step'][-1]:,.0f}" if len(training) else "no step has finished yet"
    page = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta http-equiv="refresh" content="{REFRESH_SECONDS}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name}: {progress}</title>
<style>{Path(__file__).with_name("report.css").read_text(encoding="utf-8")}</style></head>
<body><header><div><h1>{name}</h1><p>{summary}</p></div>
<p class="when"><b>{progress}</b><br>{time.strftime("%Y-%m-%d %H:%M %Z")}</p></header>
<section class="tiles">{_tiles(training, validation)}</section>
<section id="alarms">{_alarms(alarms)}</section>
<section class="charts">{_charts(training, validation, [alarm.step for alarm in alarms])}</section>
<section id="samples">{_samples(output_dir / "samples")}</section>
{recipe}</body></html>
"""
    write_text(output_dir / "report.html", page)


def _text(value: Any, limit: int = MAX_CHARACTERS) -> str:
    return html.escape(printable(shorten(str(value), limit)))


def _figure(value: Any, signed: bool = False) -> str:
    if not isinstance(value, int | float):
        return "-"
    return "+" * (signed and round(value, 3) > 0) + number(round(value, 3))


def _recipe(path: Path) -> tuple[str, str]:
    """A line for the heading, and the whole recipe."""
    if not path.is_file():
        return "", ""
    try:
        recipe = read_document(path)
    except UserError as error:
        return _text(error), ""
    data, rewards = recipe.get("data"), recipe.get("rewards")
    source = data.get("source") if isinstance(data, dict) else None
    parts = [
        recipe.get("model_name_or_path"),
        ", ".join(source) if isinstance(source, dict) else source,
        f"rewards: {' + '.join(rewards)}" if isinstance(rewards, dict) else None,
    ]
    whole = _text(path.read_text(encoding="utf-8", errors="replace"), 20_000)
    summary = " &middot; ".join(_text(part, 200) for part in parts if part)
    return summary, f"<details><summary>Recipe</summary><pre>{whole}</pre></details>"


def _tiles(training: Curves, validation: Curves) -> str:
    run, prefix, label = (validation, "eval_", "Validation") if len(validation) else (training, "", "Training")
    tiles = []
    for title, column, share in (
        (f"{label} accuracy", run[f"{prefix}accuracy"], True),
        (f"{label} length", run[f"{prefix}length"], False),
        (f"{label} truncated", run[f"{prefix}truncated"], True),
        ("Training reward", training["reward"], False),
    ):
        if len(known := column[~np.isnan(column)]):
            tiles.append((title, number(known[-1], share), f"from {number(known[0], share)}" * (len(known) > 1)))
    if seconds := sum(np.nansum(training[f"time/{phase}"]) for phase in _PHASES):
        total = f"{number(seconds / len(training) * max(1, training['step'][-1]) / 60)} min in all"
        tiles.append(("Seconds a step", number(seconds / len(training)), total))
    return "".join(
        f"<div><span>{title}</span><b>{value}</b> <small>{note}</small></div>" for title, value, note in tiles
    )


def _alarms(alarms: Sequence[Alarm]) -> str:
    cards = [
        f'<div class="alarm"><b>Step {alarm.step}: {alarm.name.replace("_", " ")}.</b> {_text(alarm.message)}'
        f"<p>{_text(alarm.mend)}</p></div>"
        for alarm in alarms
    ]
    return "".join(cards) or '<p class="calm">No alarms.</p>'


def _charts(training: Curves, validation: Curves, marks: Sequence[int]) -> str:
    def line(name: str, key: str) -> Line:
        run = validation if key.startswith("eval_") else training
        return Line(printable(shorten(name, 40)), run["step"], run[key], dots=run is validation)

    def pair(key: str) -> list[Line]:
        return [line("training", key), line("validation", f"eval_{key}")]

    def each(run: Curves, prefix: str, suffix: str = "") -> list[Line]:
        return [line(name, f"{prefix}{name}{suffix}") for name in run.names(prefix, suffix)]

    rewards = each(training, "rewards/", "/mean")
    waste = [line(key.replace("_", " "), key) for key in ("truncated", "flat_groups", "useful_tokens")]
    waste += [line(key.replace("_", " "), key) for key in ("looped", "judge_failures") if np.nansum(training[key])]
    vllm = [
        line("log-probability gap", "sampling/sampling_logp_difference/mean"),
        line("ratios corrected", "sampling/frac_modified_importance_sampling_ratio"),
    ]
    figures = [
        chart("Accuracy", pair("accuracy") + each(validation, "eval_", "_accuracy"), marks, share=True),
        chart("Reward", pair("reward") + rewards * (len(rewards) > 1), marks),
        chart("Length in tokens", pair("length"), marks),
        chart("Entropy", [line("training", "entropy")], marks),
        chart("Waste and use", waste, marks, share=True),
        chart("Seconds by phase", [line(phase, f"time/{phase}") for phase in _PHASES], marks, stacked=True),
        chart("vLLM beside the trainer", vllm, marks),
        chart("Group filter", each(training, "filter/"), marks),
        chart("Curriculum level", each(training, "curriculum/"), marks),
    ]
    return "".join(figures)


def _samples(folder: Path) -> str:
    steps = {
        int(found[1]): path for path in folder.glob("*") if (found := re.fullmatch(r"step-(\d+)\.json", path.name))
    }
    if not steps:
        return ""
    try:
        groups = read_json(steps[max(steps)], SAMPLES_FORMAT).get("groups", [])
    except UserError as error:  # the curves are still worth showing, and the run must go on
        return f"<p>{_text(error)}</p>"
    groups.sort(key=lambda group: -max(abs(completion.get("advantage") or 0) for completion in group["completions"]))
    return f"<h2>Completions at step {max(steps):,}</h2>" + "".join(map(_group, groups[:MAX_GROUPS]))


def _group(group: Mapping[str, Any]) -> str:
    completions = sorted(group["completions"], key=lambda completion: -(completion.get("reward") or 0))
    shown = completions
    if len(completions) > MAX_COMPLETIONS:
        shown = completions[: MAX_COMPLETIONS // 2] + completions[-MAX_COMPLETIONS // 2 :]
    right = sum((completion.get("score") or 0) >= 1 for completion in completions)
    count = f"{right} of {len(completions)} right" + ", the best and worst shown" * (shown is not completions)
    return (
        f'<article><div class="problem"><pre>{_text(group["prompt"])}</pre>'
        f"<p>Reference <code>{_text(group['answer'], 400)}</code> &middot; {count} &middot; "
        f"problem {_text(group.get('problem_id', ''), 40)}</p></div>"
        f'<div class="completions">{"".join(map(_completion, shown))}</div></article>'
    )


def _completion(completion: Mapping[str, Any]) -> str:
    score = completion.get("score") or 0
    verdict = "right" if score >= 1 else "cut off" if not completion["finished"] else "partly" if score else "wrong"
    parts = [f"{_figure(completion['length'])} tokens", f"score {_figure(score)}"]
    parts += [f"{_text(name, 60)} {_figure(value)}" for name, value in completion.get("rewards", {}).items()]
    return (
        f'<div class="completion {verdict.split()[0]}"><p><em>{verdict}</em>'
        f"<span>reward <b>{_figure(completion['reward'])}</b></span>"
        f"<span>advantage <b>{_figure(completion.get('advantage'), signed=True)}</b></span></p>"
        f"<pre>{_text(completion['text'])}</pre><small>{' &middot; '.join(parts)}</small></div>"
    )
