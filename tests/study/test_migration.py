import numpy as np
import pytest
from study_cases import LEARNERS, ON_CREW, WORKERS, answer, assert_same_state, crew, on_crew, play, wrong_answer

import cpmkit as ck

RESHUFFLED = ["star", "bo", "007", "Zoë"]


@pytest.fixture
def start(tmp_path):
    return lambda learner, name="study": ck.Study.create(tmp_path / name, learner)


def by_label(study):
    estimate = study.estimate()
    return dict(zip(study.oracle.labels, zip(estimate.mean, estimate.sd, strict=True), strict=True))


def test_knowledge_follows_labels_and_not_positions(start):
    study = start(LEARNERS["Thompson"]())
    play(study, 30)
    before = by_label(study)
    done = study.migrate(crew(RESHUFFLED))
    assert (done.added, done.removed) == (crew(RESHUFFLED).pairs(right="star"), crew().pairs(right="ana"))
    for label, (mean, _) in by_label(ck.Study.open(study.path)).items():
        np.testing.assert_equal(mean, before.get(label, [np.nan])[0])
    assert not study.migrate(crew(RESHUFFLED)).changed
    assert study.ask().id == 31


@pytest.mark.parametrize("name", ON_CREW)
def test_a_newcomer_who_is_best_gets_found(name, start):
    study = start(LEARNERS[name]())
    with study.transaction():
        play(study, 100)
        study.migrate(crew(RESHUFFLED))
    learner = study.to_learner()
    play(learner, 400)
    assert "star" in [worker for _, worker in learner.recommend()]


@pytest.mark.parametrize("name", ON_CREW)
def test_late_and_corrected_tells_after_migrations_count_as_if_they_had_come_first(name, start):
    late, early = start(LEARNERS[name]()), start(LEARNERS[name](), "early")
    with late.transaction(), early.transaction():
        assert play(late, 3) == play(early, 3)
        decisions = [(late.ask(), early.ask())[0] for _ in range(20)]
        gone = next(worker for each in decisions[1:] for probe in each.probes for _, worker in probe)
        early.tell_many({each: answer(each) for each in decisions})
        late.tell(decisions[0], wrong_answer(decisions[0]))
        for study in (late, early):
            study.migrate(crew(["star", *(each for each in WORKERS if each != gone)]))
            study.migrate(crew([*WORKERS, "star"]))
    late = ck.Study.open(late.path)
    assert [(each.items, each.probes) for each in late.pending()] == [(x.items, x.probes) for x in decisions[1:]]
    late.tell_many({each: answer(each) for each in decisions}, replace=True)
    assert late.pending() == []
    assert_same_state(late.to_learner().to_state(), early.to_learner().to_state())


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.FullBandit()], ids=repr)
@pytest.mark.parametrize("half_life", [None, 20])
def test_workers_who_leave_and_return_are_remembered_and_nothing_counts_twice(feedback, half_life, start):
    study = start(ck.Thompson(on_crew(feedback), seed=0, half_life=half_life))
    with study.transaction():
        for workers in (["Zoë", "007", "bo"], ["007", "bo"], ["bo", "ana", "007"], WORKERS):
            play(study, 15)
            study.observe([[("text", "bo")]], [0.5], ages=4)
            done = study.migrate(crew(workers))
    assert (done.returned, done.added) == (crew().pairs(right="Zoë"), [])
    seen = study.observations()
    rounds = seen["decision"].ffill() - 4 * seen["decision"].isna()
    stayed = ck.Thompson(on_crew(feedback), half_life=half_life)
    stayed.observe(seen["probe"], seen["value"].tolist(), ages=(60 - rounds).tolist())
    first = study.record(1).decision.items
    assert study.predict(first).measured
    for items in (first, [("audio", "Zoë"), ("text", "ana")]):
        ours, theirs = study.predict(items), stayed.predict(items)
        assert ours.measured == theirs.measured
        # The two fits started from different places. Counting anything twice would take off far more.
        assert ours.mean == pytest.approx(theirs.mean, abs=theirs.sd / 10)
        assert ours.sd == pytest.approx(theirs.sd, rel=0.05)


def test_ranges_priors_and_noise_follow_their_elements(start):
    oracle = ck.make_oracle(ck.TopK(["a", "b", "c"], 1), outcomes=ck.Losses([1, 2, 3], [10, 20, 30]))
    study = start(ck.Thompson(oracle, prior=([4, 5, 6], [0.1, 0.2, 0.3]), noise=[1, 2, 3]))
    study.migrate(ck.TopK(["c", "new", "b"], 1))
    study.migrate(ck.TopK(["a", "new", "c"], 1))
    learner = ck.Study.open(study.path).to_learner()
    assert learner.oracle.outcomes == ck.Losses([1, 1, 3], [10, 30, 30])
    np.testing.assert_allclose(learner.prior, [[4, 15.5, 6], [0.1, 29 / 12**0.5, 0.3]])
    assert learner.noise.tolist() == [1, 3, 3]


def test_features_follow_their_elements_and_a_newcomer_needs_its_own(start):
    oracle = ck.make_oracle(ck.TopK(["a", "b", "c"], 1), outcomes=ck.Rewards())
    study = start(ck.Thompson(oracle, features=[[1, 0], [0, 1], [1, 1]], seed=0))
    study.observe([["a"], ["b"]] * 20, [0.2, 0.6] * 20)
    study.migrate(ck.TopK(["b", "a"], 1))
    with pytest.raises(ck.InputError, match=r"no features for \['d'\]"):
        study.migrate(ck.TopK(["b", "c", "d"], 1))
    study.migrate(ck.TopK(["b", "d"], 1), features=[[0, 1], [0.5, 0.5]])
    np.testing.assert_allclose(study.estimate().mean, [0.6, 0.4], atol=0.02)


def test_widening_a_range_lets_an_open_decision_be_told(start):
    study = start(LEARNERS["Thompson"]())
    decision = study.ask()
    study.migrate(crew(), outcomes=ck.Rewards(0, 5))
    with pytest.raises(ck.FeedbackError, match="outside 0 to 5"):
        study.tell(decision, [6, 1])
    study.tell(decision, [4, 1])
    assert study.estimate().mean[decision.action].tolist() == [4, 1]


def test_links_come_and_go_and_an_undirected_one_may_be_turned_round(start):
    roads = ck.Paths([("s", "m"), ("m", "t"), ("s", "t")], "s", "t", directed=False)
    study = start(ck.CombUCB(ck.make_oracle(roads, outcomes=ck.Losses(0, 10))))
    study.observe([[("s", "m")], [("m", "t")], [("s", "t")]], [1, 2, 9])
    done = study.migrate(ck.Paths([("t", "m"), ("m", "s"), ("s", "x"), ("x", "t")], "s", "t", directed=False))
    assert (done.added, done.removed) == ([("s", "x"), ("x", "t")], [("s", "t")])
    np.testing.assert_equal(study.estimate().mean, [2, 1, np.nan, np.nan])


def test_a_feedback_function_needs_whole_oracles(start):
    def oracle(workers):
        return on_crew(ck.LinearFeedback(lambda action: 2 * np.eye(2 * len(workers))[action]), workers)

    study = start(ck.Thompson(oracle(WORKERS), seed=0))
    decision = study.ask()
    with pytest.raises(ck.InputError, match="pass that to migrate"):
        study.migrate(crew([*WORKERS, "star"]))
    study.migrate(oracle([*WORKERS, "star"]))
    with pytest.raises(ck.InputError, match="oracle="):
        ck.Study.open(study.path)
    with pytest.raises(ck.InputError, match="earlier="):
        ck.Study.open(study.path, oracle=oracle([*WORKERS, "star"])).tell(decision, [1, 1])
    ck.Study.open(study.path, oracle=oracle([*WORKERS, "star"]), earlier=[oracle(WORKERS)]).tell(decision, [1.6, 1.6])
    assert study.predict(decision.items).measured


def test_a_senseless_migration_is_refused_and_changes_nothing(start):
    study = start(LEARNERS["Thompson"]())
    before = study.path.read_bytes()
    for target, options, fault in [
        (ck.Matching(2, 4), {}, "shares no label"),
        (crew(), {"outcomes": ck.Losses()}, "cannot carry over"),
        (on_crew(ck.FullBandit()), {}, "cannot carry over"),
        (crew(), {"half_live": 3}, "Did you mean 'half_life'"),
        (crew(), {"half_life": -3}, "half_life"),
        ("crew", {}, "Expected a Problem"),
    ]:
        with pytest.raises(ck.InputError, match=fault):
            study.migrate(target, **options)
    assert study.path.read_bytes() == before
