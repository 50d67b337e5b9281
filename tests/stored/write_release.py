"""Writes a small sample of every stored format into a new archive: python -m tests.stored.write_release NAME.zip"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import yaml

from tests.support import ROOT, run_python, save_tiny_model, write_lines
from tests.training.launching import launcher

COMMON = {
    "model_name_or_path": "model",
    "max_steps": 2,
    "learning_rate": 1e-3,
    "lr_scheduler_type": "constant",
    "num_generations": 4,
    "per_device_train_batch_size": 8,
    "max_completion_length": 8,
    "save_steps": 2,
    "eval_steps": 2,
}
SUMS = {
    "data": {"source": "sums.jsonl", "answer_format": "free", "validation": 2},
    "prep": {"output_dir": "prepared"},
    "evaluation": {"benchmarks": ["held-out.jsonl"], "samples": 4},
    "rewards": ["hapo"],
    "training": {"skip_flat_problems": True, "group_filter": {"rule": "rlpr", "ema_start_step": 1}},
}
RECIPES = {
    "full": SUMS,
    "zero3": SUMS | {"per_device_train_batch_size": 4},
    "gym-lora": {
        "use_peft": True,
        "lora_r": 2,
        "data": {"source": {"chain_sum": {}}, "curriculum": {"mode": "automatic", "update_steps": 1}},
        "rewards": ["accuracy", "own.py:length"],
    },
}


def save_guessing_model(folder):
    """A few kilobytes that mostly say 1, 2 or nothing more, so that some answers are right."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    sizes = {"hidden_size": 4, "intermediate_size": 4, "head_dim": 2, "num_attention_heads": 2, "num_hidden_layers": 1}
    save_tiny_model(folder, **sizes)
    model = AutoModelForCausalLM.from_pretrained(folder)
    likely = AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids(["1", "2", "<|im_end|>"])
    model.get_input_embeddings().weight.data[:, 0] = 1
    model.get_output_embeddings().weight.data[likely, 0] = 4
    model.save_pretrained(folder)


def write_all():
    def run(script, *words, launch=()):
        run_python(*launch, ROOT / script, *words, cwd=".")

    save_guessing_model(Path("model"))
    for name, numbers in (("sums.jsonl", range(3, 13)), ("held-out.jsonl", range(50, 56))):
        rows = [{"problem": f"What is {n} - {n - 1 - n % 2}?", "answer": 1 + n % 2} for n in numbers]
        write_lines(name, rows)
    Path("own.py").write_text("def length(completion_ids, **columns):\n    return list(map(len, completion_ids))\n")
    for name, recipe in RECIPES.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump(COMMON | {"output_dir": name} | recipe))
    run("data_prep.py", "--config", "full.yaml")
    for name in RECIPES:
        run("train_grpo.py", "--config", f"{name}.yaml", launch=launcher() if name == "zero3" else ())
    run("evaluate_model.py", "--config", "full.yaml", "--output_dir", "before")
    run("evaluate_model.py", "--config", "full.yaml", "--output_dir", "after", "--model", "full/final")
    run("evaluate_model.py", "compare", "before", "after", "--output_dir", "comparison")
    for path in Path().rglob("*.json"):
        path.write_text(path.read_text().replace(str(Path.cwd()), "/elsewhere"))
    # Nothing reads these back.
    for pattern in ("*.png", "*.html", "zero_to_fp32.py", "training_args.bin", "README.md", "best", ".lock*", "*.pyc"):
        for path in list(Path().rglob(pattern)):
            path.unlink()


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    if archive.exists():
        sys.exit(f"{archive} is what a release wrote, and must stay as it is. Choose a new name.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_all()
        shutil.make_archive(str(archive.with_suffix("")), "zip")
