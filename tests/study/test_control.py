"""A live control gives the old plan its share of the rounds, and measures the gain over it."""

import numpy as np
import pytest
from study_cases import LEARNERS, assert_same_state, crew, on_crew

import cpmkit as ck

MEANS, OLD = np.array([0.2, 0.3, 0.8, 0.9, 0.5]), [0, 1]


def shop(feedback=None, outcomes=None):
    return ck.Thompson(ck.make_oracle(ck.TopK(5, 2), feedback=feedback, outcomes=outcomes or ck.Rewards()), seed=0)


def serve(study, rng, count):
    batch = study.ask_many(count)
    study.tell_many([(each, each.view.apply(1.0 * (rng.random(5) < MEANS))) for each in batch])
    return batch


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.FullBandit(), ck.FullInformation()], ids=repr)
@pytest.mark.parametrize(("outcomes", "old"), [(ck.Rewards(), OLD), (ck.Losses(), [3, 2])], ids=["rewards", "losses"])
def test_the_interval_holds_the_true_gain_at_every_look(feedback, outcomes, old, in_file):
    rng = np.random.default_rng(0)
    with in_file.create(shop(feedback, outcomes)) as study:
        serve(study, rng, 10)
        study.control(old, share=0.3)
        for _ in range(4):
            serve(study, rng, 75)
            rounds = study.history().iloc[10:]
            learnt = np.mean([MEANS[items].sum() for items in rounds["items"][rounds["controlled"].eq(False)]])
            gain = study.gain()
            assert gain.low < -outcomes.sign * (learnt - MEANS[old].sum()) < gain.high
    assert 0 < gain.low < gain.value < gain.high
    assert (gain.rounds, gain.items, gain.unplayable, gain.missing, gain.waiting) == (300, old, 0, 0, 0)
    assert 65 < gain.controlled == rounds["controlled"].sum() < 115
    assert all(sorted(items) == sorted(old) for items in rounds["items"][rounds["controlled"].eq(True)])


def test_the_control_holds_for_every_process_and_local_copy_and_in_a_replay(place):
    rng = np.random.default_rng(0)
    with place.create(shop()) as study, place.open() as other:
        study.control(OLD, share=0.5)
        serve(other, rng, 9)
        with study.local_copy(every=None, seed=0) as worker:
            for _ in range(20):
                worker.tell(worker.ask(), [1, 0])
        before = other.to_learner().to_state()
        values = study.record(1).values
        study.tell(1, [0.5, 0.5], replace=True)
        study.tell(1, values, replace=True)
        assert_same_state(study.to_learner().to_state(), before)
        drawn = study.history()["controlled"]
        assert (drawn[:9].nunique(), drawn[9:].nunique(), other.gain().rounds) == (2, 2, 29)


def test_only_rounds_that_could_go_either_way_and_are_settled_count(in_file):
    with in_file.create(LEARNERS["Thompson"]()) as study:
        old = [("audio", "ana"), ("text", "bo")]
        study.control(old, share=0.999)
        ruled_out = [
            {"exclude": old},
            {"include": [("text", "ana"), ("audio", "007")]},
            {"exclude": old[:1], "include": [("text", "007")]},
        ]
        assert [study.record(study.ask(**each)).controlled for each in ruled_out] == [None] * 3
        told, partly, expired, waiting, later = study.ask_many(5, context={"day": "monday"})
        assert (told.items, told.situation) == (old, {"context": {"day": "monday"}})
        study.tell_many({told: [1, 1], partly: [1, None], later: [0, 0]})
        study.expire([expired])
        gain = study.gain()
        assert (gain.rounds, gain.unplayable, gain.missing, gain.waiting) == (1, 3, 2, 2)
        study.expire([waiting], value=0)
        study.migrate(crew(["ana", "007"]))
        study.ask(exclude=old[:1])
        study.control(None)
        study.migrate(crew())
        assert study.record(study.ask()).controlled is None
        gain = study.gain()
        assert (gain.rounds, gain.unplayable, gain.waiting, gain.share) == (3, 4, 0, 0)
        study.control(old[::-1], share=0.2)
        assert study.gain().rounds == 3
        study.control([("audio", "bo"), ("text", "ana")])
        assert (study.gain().rounds, study.gain().low, study.gain().high) == (0, -2, 2)


def test_a_control_that_could_not_be_measured_is_refused(tmp_path):
    old = [("audio", "ana"), ("text", "bo")]
    unfit = [
        LEARNERS["FPL"](),
        LEARNERS["PEGE"](),
        ck.Thompson(on_crew(ck.Aggregate(2))),
        ck.Thompson(on_crew(), feedback_budget=0.5),
    ]
    for number, learner in enumerate(unfit):
        with (
            ck.Study.create(tmp_path / str(number), learner) as study,
            pytest.raises(ck.IncompatibleError, match="live control"),
        ):
            study.control(old)
    with ck.Study.create(tmp_path / "fit", LEARNERS["Thompson"]()) as study:
        for call, fault in [
            (study.gain, "no live control"),
            (lambda: study.control([*old, ("text", "007")]), "not an action"),
            (lambda: study.control(old, share=1), "between 0 and 1"),
        ]:
            with pytest.raises(ck.InputError, match=fault):
                call()
        study.control(old)
        with pytest.raises(ck.IncompatibleError, match="live control"):
            study.migrate(crew(), feedback_budget=0.5)
        assert study.to_learner().feedback_budget == 1


def test_a_learner_that_saves_more_than_it_gives_up_is_ahead(in_file):
    """The old plan brings 0.3 more, and costs 0.8."""
    with in_file.create(ck.Thompson(ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Rewards()), seed=0)) as study:
        study.observe([[0], [1]] * 20, [0.9, 0.6] * 20)
        study.control([0], share=0.5)
        study.tell_many([(each, [[0.9, 0.6][each.action[0]]]) for each in study.ask_many(100, costs=[0.8, 0])])
        gain = study.gain()
    assert 0 < gain.low < gain.value == pytest.approx(0.5)
