"""Each check of LearnerContract passes a sound learner and catches one that is broken in its own way."""

from contextlib import suppress

import numpy as np
import pytest

import cpmkit as ck
from cpmkit.testing import LearnerContract

NONE = np.empty(0, dtype=np.int64)
SHARED = np.random.default_rng(0)


class Jitter(ck.Learner):
    saved = ("counts", "totals")

    def __init__(self, oracle, *, seed=None, horizon=None):
        super().__init__(oracle, seed=seed, horizon=horizon)
        self.counts, self.totals = np.ones(oracle.dim), np.full(oracle.dim, 0.5)

    def noise(self):
        return self.rng.normal(size=self.oracle.dim)

    def _choose(self, exclude):
        return self.oracle.minimiser(self.sign * self.totals / self.counts + self.noise() / self.counts**0.5, exclude)

    def _learn(self, decision, seen, values):
        self.counts[seen.elements] += 1
        self.totals[seen.elements] += values

    def _believed_best(self, exclude):
        return self.oracle.minimiser(self.sign * self.totals / self.counts, exclude)


def maker(kind, outcomes=None, feedback=None):
    oracle = ck.make_oracle(ck.TopK(6, 2), outcomes=outcomes or ck.Rewards(), feedback=feedback)
    return lambda seed: kind(oracle, seed=seed)


def broken(feedback=None, **members):
    return maker(type("Broken", (Jitter,), members), feedback=feedback)


def forgetting_the_sign(self, exclude):
    return self.oracle.minimiser(self.totals / self.counts, exclude)


def counting_before_checking(self, decision, observation):
    self.counts += 5
    ck.Learner.tell(self, decision, observation)


def swallowing(self, decision, observation):
    with suppress(ck.FeedbackError):
        ck.Learner.tell(self, decision, observation)


def only_the_latest(self, decision, observation):
    if getattr(decision, "id", decision) == self.rounds:
        ck.Learner.tell(self, decision, observation)


def reading_the_action(self, decision, seen, values):
    self.totals[decision.action] += values.reshape(decision.action.shape)


def drawing_before_checking(self, *, exclude=()):
    self.rng.random()
    return ck.Learner.ask(self, exclude=exclude)


def rescaling_in_place(self, decision, seen, values):
    values += 1
    Jitter._learn(self, decision, seen, values - 1)


def learning_a_round_late(self, *arguments):
    if hasattr(self, "last"):
        Jitter._learn(self, *self.last)
    self.last = arguments


def with_an_unsaved_clock(self):
    self.clock = getattr(self, "clock", 0) + 1
    return Jitter.noise(self) * 10 / self.clock


class ForgetsInPickle(Jitter):
    def __getstate__(self):
        return vars(self) | {"rng": np.random.default_rng(5)}


BROKEN = [
    ("decisions_are_actions", broken(_choose=lambda self, exclude: np.array([0])), "not an action"),
    ("decisions_are_actions", broken(_believed_best=lambda self, exclude: np.array([1, 0])), "natural order"),
    (
        "decisions_are_actions",
        broken(ck.Aggregate(1), _choose=lambda self, exclude: ck.Choice(np.array([0, 1]), np.array([2]))),
        "The probe",
    ),
    ("learns", broken(_choose=forgetting_the_sign), "late rounds"),
    ("learns", broken(_learn=lambda *arguments: None), "late rounds"),
    ("learns", broken(_believed_best=forgetting_the_sign), "recommendation"),
    ("a_seed_repeats_the_run", broken(noise=lambda self: SHARED.normal(size=6)), "same seed gave two runs"),
    ("a_refused_tell_changes_nothing", broken(tell=counting_before_checking), "refused tell changed"),
    ("a_refused_tell_changes_nothing", broken(tell=swallowing), "raised no FeedbackError"),
    ("takes_tells_in_any_order", broken(tell=only_the_latest), "still open"),
    ("takes_missing_values", broken(_learn=reading_the_action), "cannot reshape"),
    ("exclude_is_honoured", broken(_choose=lambda self, exclude: Jitter._choose(self, NONE)), "ask gave"),
    ("exclude_is_honoured", broken(_believed_best=lambda self, e: Jitter._believed_best(self, NONE)), "recommend gave"),
    ("a_refused_ask_changes_nothing", broken(ask=drawing_before_checking), "refused ask changed"),
    ("pins_are_honoured", broken(takes=frozenset({"include"})), "is pinned"),
    ("recommend_changes_nothing", broken(_believed_best=Jitter._choose), "recommend changed"),
    ("leaves_the_observation_alone", broken(_learn=rescaling_in_place), "changed the values"),
    ("leaves_the_observation_alone", broken(_learn=learning_a_round_late), "kept the caller's array"),
    ("is_registered", broken(), "no learner 'Broken'"),
    ("is_registered", broken(name="FPL"), "belongs to"),
    ("goes_on_exactly_after_saving", broken(noise=with_an_unsaved_clock), "Name in `saved`"),
    ("goes_on_exactly_after_saving", broken(saved=("seen",), seen=1j), "complex is not plain data"),
    ("goes_on_exactly_after_pickling", maker(ForgetsInPickle), "went another way"),
]


class TestSoundLearner(LearnerContract):
    @pytest.fixture(params=[ck.Rewards(), ck.Losses()], ids=repr)
    def make_learner(self, request):
        name = ck.register_plugin(Jitter)
        yield maker(Jitter, request.param)
        ck.unregister_plugin(name)


@pytest.mark.parametrize(("check", "make_learner", "message"), BROKEN, ids=[each[0] for each in BROKEN])
def test_the_check_catches_its_fault(check, make_learner, message):
    with pytest.raises((AssertionError, ValueError), match=message):
        getattr(LearnerContract(), f"test_{check}")(make_learner)


def test_every_check_has_a_broken_learner():
    assert {f"test_{each[0]}" for each in BROKEN} == {name for name in dir(LearnerContract) if name.startswith("test")}
