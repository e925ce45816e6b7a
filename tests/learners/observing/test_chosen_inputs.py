"""GCB with the inputs that its paper leaves to the user: the observer set, and f(t)."""

import math

import numpy as np
import pytest

import cpmkit as ck

MEANS = np.array([0.9, 0.1, 0.8, 0.2])
PAIRS = [(["a", "b", "c"], probe) for probe in (["a", "b"], ["b", "c"], ["a", "c"])] + [(["b", "c", "d"], ["c", "d"])]


def oracle(feedback=None, size=3):
    return ck.make_oracle(ck.TopK(list("abcd"), size), feedback=feedback, outcomes=ck.Rewards())


def play(learner, rounds):
    decisions = []
    for _ in range(rounds):
        decisions.append(learner.ask())
        learner.tell(decisions[-1], decisions[-1].view.apply(MEANS))
    return decisions


@pytest.mark.parametrize("tuning", ["default", "paper"])
def test_it_asks_only_for_the_chosen_probes_and_keeps_them_when_saved(tuning, tmp_path):
    learner = ck.GCB(oracle(ck.Aggregate(2)), observers=iter(PAIRS), tuning=tuning, seed=0)
    decisions = play(learner, 61)
    assert [each.probes for each in decisions[:4]] == [[probe] for _, probe in PAIRS]
    assert all(each.probes[0] in [probe for _, probe in PAIRS] for each in decisions if each.probes)
    assert learner.recommend() == ["a", "c", "d"]
    ck.save(learner, tmp_path / "learner")
    assert play(ck.load(tmp_path / "learner"), 40) == play(learner, 40)


def test_observers_need_only_tell_the_actions_apart():
    totals = ck.make_oracle(ck.Matching(2, 2), feedback=ck.FullBandit(), outcomes=ck.Rewards())
    learner = ck.GCB(totals, observers=[[(0, 0), (1, 1)], [(1, 0), (0, 1)]])
    play(learner, 10)
    assert learner.recommend() == [(0, 0), (1, 1)]


@pytest.mark.parametrize(
    ("feedback", "observers", "error", "message"),
    [
        (None, [["a", "b", "c"]], ck.UnobservableError, r"hides the outcomes of \['d'\]"),
        (None, [], ck.UnobservableError, "Add observers"),
        (None, "abc", ck.InputError, "must be a list of actions"),
        (None, [["a", "b"]], ck.InputError, r"observers\[0\].*not an action"),
        (None, [["a", "b", "z"]], ck.InputError, r"observers\[0\].*'z'"),
        (ck.Aggregate(2), [["a", "b", "c"]], ck.InputError, "its items and its probe"),
        (ck.Aggregate(2), [(["a", "b", "c"], ["a", "d"])], ck.InputError, "2 different ones of its items"),
        (ck.Aggregate(2), PAIRS[:2] + PAIRS[3:], ck.UnobservableError, "These observers cannot tell"),
    ],
)
def test_observers_that_will_not_do_are_refused(feedback, observers, error, message):
    with pytest.raises(error, match=message):
        ck.GCB(oracle(feedback), observers=observers)


@pytest.mark.parametrize("frequency", [(0.5, 0.1), lambda t: 0.5 * math.log(t) + 0.1], ids=["pair", "function"])
def test_passes_follow_the_chosen_frequency(frequency):
    """The best action leads by 0.1, so that with α = 0.1 it exploits once there are over 10 f(t) passes."""
    learner = ck.GCB(oracle(size=1), tuning="paper", alpha=0.1, frequency=frequency)
    play(learner, 1000)
    assert learner.passes == math.ceil(10 * (0.5 * math.log(1000) + 0.1))


@pytest.mark.parametrize("frequency", [3, (0, 0), (-1, 5), lambda t: 1 / t, lambda t: math.nan])
def test_a_frequency_that_is_not_one_is_refused(frequency):
    with pytest.raises(ck.InputError, match="frequency"):
        ck.GCB(oracle(), tuning="paper", frequency=frequency)
