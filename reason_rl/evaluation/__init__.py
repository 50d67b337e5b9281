"""Evaluates a model, scores stored completions and compares two evaluations. `evaluate_model.py` is the way in."""
