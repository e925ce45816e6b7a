"""A model's known objective counts in a policy's value."""

import pytest

import cpmkit as ck


def shop(rent):
    """One of two jobs. The second needs a van."""
    return ck.MixedProgram(
        [[1, 1, 0], [0, 1, -1]], [1, None], [1, 0], learnt=[0, 1], labels=["near", "far"], objective=[0, 0, rent]
    )


@pytest.mark.parametrize("method", ["auto", "inverse", "model"])
@pytest.mark.parametrize("kind", [ck.Rewards, ck.Losses])
def test_it_is_a_cost_in_each_rounds_own_model(kind, method):
    log = ck.Log(ck.make_oracle(shop(2), outcomes=kind()))
    for job, value in [("near", 0.3), ("far", 0.8)] * 20:
        log.add([[job]], [value], chances=[0.5, 0.5])
        log.add([[job]], [value], chances=[0.5, 0.5], problem=shop(4))
    assert ck.evaluate(log, ["far"], method=method).value == pytest.approx(0.8 + 3 * kind.sign, abs=0.01)
    gain = ck.evaluate(log, lambda _: ["near"], against=["far"], method=method)
    assert gain.value == pytest.approx(3 + 0.5 * kind.sign, abs=0.01)
    with pytest.raises(ck.InputError, match="depends on which are chosen together"):
        ck.evaluate(log, {"near": 0.5, "far": 0.5}, method=method)
