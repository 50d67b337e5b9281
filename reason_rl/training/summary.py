"""The last word of a run."""

from reason_rl.storage import read_jsonl
from reason_rl.terminal import table
from reason_rl.training.run_folder import RunFolder


def before_and_after(folder: RunFolder) -> str:
    rows = [row for row in read_jsonl(folder.metrics) if "eval_accuracy" in row]
    where = f"The model is in {folder.final}, and the report in {folder.path / 'report.html'}."
    if len(rows) < 2:
        return where
    first = "before" if rows[0]["step"] == 0 else f"step {rows[0]['step']}"
    cells = [
        [name, f"{row['eval_accuracy']:.1%}", f"{row['eval_length']:.1f}", f"{row['eval_truncated']:.1%}"]
        for name, row in ((first, rows[0]), ("after", rows[-1]))
    ]
    return f"\n{table(['held-out', 'accuracy', 'mean length', 'truncated'], cells)}\n\n{where}"
