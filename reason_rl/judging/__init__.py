"""Says how right a completion is. Only the pool's workers load sympy, math-verify or reasoning-gym."""

from reason_rl.judging.judges import perfect_completion
from reason_rl.judging.pool import JudgePool
from reason_rl.judging.references import reference_answer
from reason_rl.judging.verdict import Verdict

__all__ = ["JudgePool", "Verdict", "perfect_completion", "reference_answer"]
