import pickle
from decimal import Decimal

import numpy as np
import pytest

import cpmkit as ck

MENU = ck.TopK(["soup", "salad", "pie", "stew"], 2)


class Recorder(ck.Learner):
    """Plays at random, and remembers what reaches `_learn`."""

    saved = ("heard",)

    def __init__(self, oracle, *, seed=None, horizon=None):
        super().__init__(oracle, seed=seed, horizon=horizon)
        self.heard = []

    def _choose(self, exclude):
        action = self.oracle.minimiser(self.rng.random(self.oracle.dim), exclude)
        return ck.Choice(action, action) if isinstance(self.oracle.feedback, ck.Aggregate) else action

    def _learn(self, decision, seen, values):
        self.heard.append((seen.elements.tolist(), values.tolist()))

    def _believed_best(self, exclude):
        return self.oracle.minimiser(np.zeros(self.oracle.dim), exclude)


def recorder(seed=0, **options):
    return Recorder(ck.make_oracle(MENU, **{"outcomes": ck.Losses(0, 60), **options}), seed=seed)


def fingerprint(learner):
    return repr(learner.to_state())


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ([1], "expected 2 value"),
        (np.ones(3), "expected 2 value"),
        (np.ones((2, 1)), "not a number"),
        (5, "expected 2 value"),
        ([1, np.nan], "nan is not a usable number"),
        (np.array([np.nan, 1]), "nan is not a usable number"),
        ([np.inf, 1], "inf is not a usable number"),
        ([10**400, 1], "too large"),
        ([1, 900], r"element '\w+': 900 is outside 0 to 60.*Losses\(0, 60\).*out_of_range"),
        (np.array([-0.1, 1]), "outside"),
        (["1", "2"], "not a number"),
        ({"soup": 1, "pie": 2}, "has a value for 'soup', but"),
    ],
)
def test_a_bad_observation_is_refused_and_changes_nothing(observation, message):
    learner = recorder()
    decision = learner.ask()
    before = fingerprint(learner)
    with pytest.raises(ck.FeedbackError, match=message):
        learner.tell(decision, observation)
    assert fingerprint(learner) == before
    learner.tell(decision, [1, 2])
    assert learner.heard == [(decision.action.tolist(), [1, 2])]


def test_wrong_ids_are_told_apart():
    learner = recorder()
    first, second = learner.ask(), learner.ask()
    learner.tell(first.id, [1, 2])
    stranger = recorder()
    stranger.ask()
    foreign = stranger.ask(exclude=second.items)
    before = fingerprint(learner)
    for wrong, message in [(first, "already told"), (99, "unknown"), (foreign, "another learner"), ("2", "its id")]:
        with pytest.raises(ck.FeedbackError, match=message):
            learner.tell(wrong, [1, 2])
    assert fingerprint(learner) == before


@pytest.mark.parametrize("observation", [[None, 3], np.ma.array([9, 3], mask=[True, False]), (None, Decimal(3))])
def test_a_missing_value_is_left_out(observation):
    learner = recorder()
    decision = learner.ask()
    learner.tell(decision, observation)
    assert learner.heard == [([decision.action[1]], [3])]


def test_a_sum_is_checked_against_the_sum_of_its_ranges():
    learner = recorder(feedback=ck.Aggregate(2), outcomes=ck.Losses([1, 2, 4, 8], [2, 4, 8, 16]))
    decision = learner.ask(exclude=["soup", "pie"])
    assert decision.probes == [["salad", "stew"]]
    for wrong in (9.9, 20.1):
        with pytest.raises(ck.FeedbackError, match="outside 10 to 20"):
            learner.tell(decision, wrong)
    learner.tell(decision, 20)
    assert learner.heard == [([1, 3], [20])]


def test_accepting_out_of_range_values_still_refuses_nan():
    learner = recorder(outcomes=ck.Losses(0, 1, out_of_range="accept"))
    decision = learner.ask()
    with pytest.raises(ck.FeedbackError, match="nan"):
        learner.tell(decision, np.array([0.5, np.nan]))
    learner.tell(decision, [-3, 900])
    assert learner.heard[0][1] == [-3, 900]


@pytest.mark.parametrize(
    ("exclude", "error", "message"),
    [
        (["soup", "salad", "pie"], ck.InfeasibleError, "no feasible action without"),
        (["suop"], ck.InputError, "Did you mean 'soup'"),
        ("soup", ck.InputError, r"write \['soup'\]"),
    ],
)
def test_a_refused_ask_changes_nothing(exclude, error, message):
    learner = recorder()
    before = fingerprint(learner)
    with pytest.raises(error, match=message):
        learner.ask(exclude=exclude)
    assert fingerprint(learner) == before


def test_untold_decisions_expire_oldest_first():
    learner = recorder()
    learner.max_open = 3
    for _ in range(10):
        learner.ask()
    assert [each.id for each in learner.pending()] == [8, 9, 10]
    with pytest.raises(ck.FeedbackError, match="expired"):
        learner.tell(7, [1, 2])


@pytest.mark.parametrize(
    "copy", [lambda it: pickle.loads(pickle.dumps(it)), lambda it: Recorder.from_state(it.to_state(), it.oracle)]
)
def test_a_copy_goes_on_like_the_original(copy, monkeypatch):
    monkeypatch.setattr(Recorder, "__module__", "__main__")
    monkeypatch.setattr("__main__.Recorder", Recorder, raising=False)
    learner = recorder()
    waiting = learner.ask()
    twin = copy(learner)
    for each in (learner, twin):
        each.tell(waiting, [1, 2])
    assert twin.heard == learner.heard
    assert [twin.ask() for _ in range(9)] == [learner.ask() for _ in range(9)]


def test_a_decision_cannot_be_changed():
    decision = recorder().ask()
    with pytest.raises(ValueError, match="read-only"):
        decision.action[0] = 3
    with pytest.raises(AttributeError):
        decision.id = 3


def test_a_learner_refuses_an_oracle_that_does_not_say_whether_more_is_better():
    with pytest.raises(ck.IncompatibleError, match="whether more is better"):
        recorder(outcomes=None)
