import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reason_rl.errors import UserError
from tests.support import golden

CASES, TOLERANCE = golden("tool_call")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('ab"é', max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abc", max_size=2), inner, max_size=3),
    max_leaves=6,
)
CALLS = st.lists(st.fixed_dictionaries({"name": st.sampled_from("fg"), "arguments": JSON}), min_size=1, max_size=4)


@pytest.mark.parametrize("case", CASES)
def test_golden_vector(judge, case):
    reference = case["input"]["reference"]
    once = reference if isinstance(reference, str) else json.dumps(reference)
    for variant, expected in case["expected"].items():
        verdict = judge(once, case["input"]["completion"], finished=False, task="tool_call", variant=variant)
        assert verdict.score == pytest.approx(expected, abs=TOLERANCE)
        assert verdict.correct == (expected == 1)


@given(CALLS, st.data())
def test_order_is_free_but_a_repeated_call_counts(judge, calls, data):
    def score(given_calls):
        text = f"<tool_call>{json.dumps(given_calls, sort_keys=True)}</tool_call>"
        return judge(json.dumps(json.dumps(calls)), text, task="tool_call", variant="no_think").score

    assert score(data.draw(st.permutations(calls))) == 1
    assert score(calls + calls[:1]) == 0


@pytest.mark.parametrize(
    "value", ["[" * 100_000, "[" * 5000 + "]" * 5000, "9" * 50_000, "1e999999", '"\\ud800"'], ids=len
)
def test_monstrous_json_is_only_wrong(judge, value):
    text = f'<think></think><tool_call>{{"name": "f", "arguments": {value}}}</tool_call>'
    verdict = judge('[{"name": "f", "arguments": {}}]', text, task="tool_call")
    assert (verdict.score, verdict.failure) == (0, None)


def test_an_unknown_variant_is_refused(judge):
    with pytest.raises(UserError, match="Did you mean no_think"):
        judge("[]", "", task="tool_call", variant="nothink")
