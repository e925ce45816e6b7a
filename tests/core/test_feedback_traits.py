"""Feedback models of users' own: learners go by their traits, and registered ones can be saved."""

from dataclasses import dataclass

import numpy as np
import pytest
from study_cases import on_crew, play

import cpmkit as ck


class Renamed(ck.SemiBandit):
    pass


class Stated(ck.Feedback):
    traits = ck.FeedbackTraits(shows="chosen", singles=True, shows_payoff=True)

    def view(self, action, probe, dim):
        return ck.SemiBandit().view(action, probe, dim)


@dataclass(frozen=True)
class Meter(ck.Feedback):
    name: str
    gain: float

    def view(self, action, probe, dim):
        return ck.LinearFeedback(lambda chosen: self.gain * np.eye(dim)[chosen]).view(action, probe, dim)


@pytest.fixture
def registered():
    name = ck.register_plugin([Renamed, Meter])
    yield
    ck.unregister_plugin(name)


@pytest.mark.parametrize("feedback", [Renamed(), Stated()], ids=lambda each: type(each).__name__)
@pytest.mark.parametrize("kind", [ck.Thompson, ck.CombUCB, ck.GCB, ck.FPL, ck.MirrorDescent, ck.Exp2])
def test_the_same_traits_give_the_same_decisions(kind, feedback):
    assert play(kind(on_crew(feedback), seed=0), 40) == play(kind(on_crew(), seed=0), 40)


def test_traits_from_above_a_new_view_are_not_trusted():
    class Doubled(ck.SemiBandit):
        def view(self, action, probe, dim):
            return Meter("doubled", 2).view(action, probe, dim)

    learner = ck.Thompson(ck.make_oracle(ck.TopK(3, 3), feedback=Doubled(), outcomes=ck.Rewards()), seed=0)
    ck.simulate(learner, ck.Gaussian([0.2, 0.3, 0.4], 0.01), 50, seed=0)
    assert learner.estimate().mean == pytest.approx([0.2, 0.3, 0.4], abs=0.01)


@pytest.mark.parametrize("feedback", [Renamed(), Meter("north", 1.0)], ids=lambda each: type(each).__name__)
def test_a_registered_feedback_model_is_saved(feedback, registered, tmp_path):
    play(learner := ck.Thompson(on_crew(feedback), seed=0), 5)
    ck.save(learner, tmp_path / "saved")
    loaded = ck.load(tmp_path / "saved")
    assert loaded.oracle.feedback == feedback
    assert play(loaded, 5) == play(learner, 5)


def test_another_state_of_the_same_feedback_model_is_refused(registered, tmp_path):
    ck.save(ck.Thompson(on_crew(Meter("north", 1.0))), tmp_path / "saved")
    with pytest.raises(ck.InputError, match="feedback"):
        ck.load(tmp_path / "saved", oracle=on_crew(Meter("north", 2.0)))


def test_a_file_from_before_the_registration_still_takes_its_oracle(tmp_path, request):
    ck.save(ck.Thompson(on_crew(Renamed())), tmp_path / "saved")
    with pytest.raises(ck.InputError, match="not registered"):
        ck.load(tmp_path / "saved")
    request.getfixturevalue("registered")
    assert type(ck.load(tmp_path / "saved", oracle=on_crew(Renamed())).oracle.feedback) is Renamed


@pytest.mark.parametrize("traits", [{"shows": "some"}, {"shows": "probe"}, {"probe_size": 2}], ids=str)
def test_traits_that_make_no_sense_are_refused(traits):
    with pytest.raises(ck.InputError, match="shows"):
        ck.FeedbackTraits(**traits)
