"""A floating-point look at sums such as `3\\sqrt{2} + \\pi`, which refutes most wrong ones without a worker."""

import math
import re

from reason_rl.judging.notation import plain_number, squeezed

_TERM = re.compile(r"([-+]?)(\d{1,15}+(?:\.\d{1,15}+)?)?(?:\\sqrt\{(\d{1,15})\}|(\\pi))?(?=[-+]|$)")
_QUOTIENT = re.compile(r"(-?)\\frac\{(.+)\}\{([1-9]\d{0,14})\}")


def clearly_differ(reference: str, answer: str, tolerance: float) -> bool:
    """True only when both can be estimated and lie far further apart than rounding could put them."""
    expected, given = _terms(squeezed(reference)), _terms(squeezed(answer))
    if not expected or not given:
        return False
    rounding = 1e-9 * sum(map(abs, expected + given))
    return abs(sum(given) - sum(expected)) > tolerance * abs(sum(expected)) + rounding


def _terms(text: str) -> list[float] | None:
    if (number := plain_number(text)) is not None:
        return [float(number)] if abs(number) < 10**100 else None
    scale = 1.0
    if quotient := _QUOTIENT.fullmatch(text):
        text, scale = quotient[2], 1 / float(quotient[1] + quotient[3])
    terms = []
    position = 0
    while position < len(text):
        term = _TERM.match(text, position)
        if not term or not any(term.groups()[1:]):
            return None
        sign, factor, radicand, pi = term.groups()
        terms.append(scale * float(sign + (factor or "1")) * (math.pi if pi else math.sqrt(int(radicand or 1))))
        position = term.end()
    return terms
