"""A learner in memory gains and loses elements as a study does."""

import numpy as np
import pytest
from study_cases import LEARNERS, ON_CREW, crew, play

import cpmkit as ck


def shop(names="abcd", feedback=None, **options):
    oracle = ck.make_oracle(ck.Slate(list(names), 2), feedback=feedback, outcomes=ck.Rewards())
    return ck.Thompson(oracle, seed=0, **options)


@pytest.mark.parametrize("name", ON_CREW)
def test_it_goes_on_as_a_study_would_and_leaves_the_old_learner_alone(name, tmp_path):
    play(learner := LEARNERS[name](), 30)
    twin, problem = LEARNERS[name](), crew(["bo", "star", "ana"])
    play(twin, 30)
    with ck.Study.create(tmp_path / "study", learner) as study:
        study.migrate(problem)
        assert play(learner.migrate(problem), 5) == play(study, 5)
    assert play(learner, 5) == play(twin, 5)


def test_options_and_accounts_follow_their_labels():
    learner = shop(prior=([0.1, 0.2, 0.3, 0.4], 0.2), rules=[ck.Budget({"d": 2}, 2)])
    learner.tell(learner.ask(include=["d"]), None)
    with pytest.warns(UserWarning, match=r"no spend for \['e'\]"):
        heir = learner.migrate(ck.Slate(list("dbe"), 2), half_life=50)
    assert (heir.options()["prior"][0][:2].tolist(), heir.half_life) == ([0.4, 0.2], 50)
    heir.ask(include=["d"])
    assert heir.standing()[0].figures["spent"] == 4


TELLS = {
    "object": lambda learner, made, values: learner.tell(made, list(values.values()), counts=[2, 2]),
    "id": lambda learner, made, values: learner.tell(made.id, np.array(list(values.values()))),
    "labels": lambda learner, made, values: learner.tell(made.id, values),
    "clicks": lambda learner, made, values: learner.tell(made, clicked=[name for name in values if values[name]]),
    "many": lambda learner, made, values: learner.tell_many({made: list(values.values())}),
}


@pytest.mark.parametrize("way", TELLS)
def test_an_open_decision_is_told_what_it_asked_for_after_two_migrations_and_a_save(way, tmp_path):
    learner = shop()
    made = learner.ask(include=["a", "c"])
    ck.save(learner.migrate(ck.Slate(list("edcb"), 2)).migrate(ck.Slate(list("cdf"), 2)), tmp_path / "saved")
    heir = ck.load(tmp_path / "saved")
    assert [(each.id, each.items) for each in heir.pending()] == [(1, ["c"])]
    TELLS[way](heir, made, {name: float(name == "c") for name in made.items})
    np.testing.assert_equal(heir.estimate().mean, [1, np.nan, np.nan])
    assert heir.pending() == []


@pytest.mark.parametrize(("feedback", "told"), [(ck.Cascade(), [1, None]), (ck.FullBandit(), [1.5])], ids=str)
def test_what_a_leaver_hides_teaches_nothing(feedback, told):
    learner = shop(feedback=feedback)
    made = learner.ask()
    heir = learner.migrate(ck.Slate([name for name in "abcd" if name != made.items[0]], 2))
    heir.tell(made, told)
    assert np.isnan(heir.estimate().mean).all()


def test_open_decisions_that_cannot_come_along_are_refused():
    (learner := LEARNERS["FPL"]()).ask()
    with pytest.raises(ck.IncompatibleError, match="Tell them first"):
        learner.migrate(crew(["bo", "ana"]))


def test_what_no_longer_holds_is_named():
    limited = ck.TopK(["a", "b", "c"], 1).subject_to({"a": 1}, at_most=0)
    learner = ck.Thompson(ck.make_oracle(limited, outcomes=ck.Rewards()), rules=[ck.Budget({"b": 2}, 1)])
    with pytest.warns(UserWarning, match="subject_to|Budget") as named:
        learner.migrate(ck.TopK(["a", "b", "c", "d"], 1))
    assert [str(each.message) for each in named] == [
        "The new problem lacks 1 of the limits that subject_to had set.",
        "The Budget lists no spend for ['d'], so it counts none.",
    ]
