import numpy as np
import pytest

import cpmkit as ck
from cpmkit.beliefs import changes
from cpmkit.cli.demos.office import ITEMS, Office

WORKERS = [f"w{number}" for number in range(8)]


def play(player, table, **told):
    for row in table:
        decision = player.ask()
        player.tell(decision, decision.matrix @ row, **told)
    return player


def watcher(dim, seed=0, outcomes=None):
    oracle = ck.make_oracle(ck.TopK(dim, dim), outcomes=outcomes or ck.Losses(0, 100))
    return ck.Thompson(oracle, seed=seed)


def steady(seed, rounds=80, dim=6):
    return np.random.default_rng(seed).normal(10 + np.arange(dim), 1, (rounds, dim))


@pytest.mark.parametrize("seed", range(3))
def test_a_change_is_named_dated_and_sized(seed):
    table = steady(seed)
    table[50:, 2] += 9
    (change,) = play(watcher(6, seed), table).changes()
    assert (change.item, change.round, change.rose) == (2, 51, True)
    assert (change.before, change.after) == pytest.approx((12, 21), abs=1)
    assert str(change).startswith("2 rose from 1")


def test_an_outage_that_is_over_is_two_changes_with_the_latest_first():
    table = steady(0, 120)
    table[40:80, 0] += 20
    found = play(watcher(6), table).changes()
    assert [(each.item, each.rose) for each in found] == [(0, False), (0, True)]
    assert [each.round for each in found] == pytest.approx([81, 41], abs=1)
    assert [each.after for each in found] == pytest.approx([10, 30], abs=1)


def test_wild_values_among_many_elements_are_no_changes():
    rng = np.random.default_rng(0)
    table = rng.normal(10, 1, (60, 400)) + 60 * (rng.random((60, 400)) < 0.02)
    assert len(play(watcher(400), table).changes()) <= 1


def test_a_workers_fall_is_named_by_the_worker():
    named = 0
    for seed in range(5):
        rng = np.random.default_rng(seed)
        accuracy = np.tile(np.linspace(0.95, 0.8, 8), (70, 3, 1))
        accuracy[30:, :, 0] = 0.45
        oracle = ck.make_oracle(ck.Matching(["audio", "text", "video"], WORKERS, demand=2), outcomes=ck.Rewards())
        learner = play(ck.Thompson(oracle, seed=seed), rng.binomial(50, accuracy).reshape(70, -1) / 50, counts=50)
        named += [(each.item, each.round) for each in learner.changes()] in ([("w0", 31)], [("w0", 32)])
    assert named >= 4


def test_a_forgotten_worker_is_unmeasured_and_the_others_stay():
    oracle = ck.make_oracle(ck.Matching(["audio", "text"], WORKERS[:3]), outcomes=ck.Rewards())
    learner = play(ck.Thompson(oracle, seed=0), np.random.default_rng(0).random((60, 6)))
    before = learner.estimate().mean
    learner.forget(["w1", ("audio", "w0")])
    np.testing.assert_array_equal(learner.estimate().mean, np.where([1, 1, 0, 0, 1, 0], np.nan, before))


def test_forget_refuses_an_unknown_name_and_a_learner_without_means():
    learner = play(watcher(6), steady(0, 5))
    with pytest.raises(ck.InputError):
        learner.forget([0, "nobody"])
    assert np.isfinite(learner.estimate().mean).all()
    for other in (ck.FPL(learner.oracle), ck.GCB(learner.oracle)):
        with pytest.raises(ck.IncompatibleError, match="cannot forget"):
            other.forget([0])


def test_a_studys_forget_reaches_others_and_outlasts_corrections_and_returns(tmp_path):
    study = play(ck.Study.create(tmp_path / "s", watcher(6)), table := steady(0, 10))
    other = ck.Study.open(tmp_path / "s")
    assert np.isfinite(other.estimate().mean[1])
    study.forget([1])
    assert np.isnan(other.estimate().mean[1])
    play(study, [np.full(6, 30.0)])
    study.tell(3, table[2] + 1, replace=True)
    assert other.estimate().mean[1] == 30
    study.migrate(ck.TopK([0, 1, 2], 3))
    study.forget([2])
    study.migrate(ck.TopK([0, 1, 2, 5], 3))
    assert np.isnan(other.estimate().mean).tolist() == [False, False, True, False]
    other.check()


def test_a_forgotten_element_is_forecast_from_its_features():
    features = np.arange(6.0)[:, None]
    learner = play(ck.Thompson(watcher(6).oracle, features=features, seed=0), steady(0))
    learner.forget([3])
    said = learner.predict([3])
    assert said.low < 13 < said.high < said.quantile(0.99) < 18


def test_a_step_is_named_even_if_the_filter_saw_no_jump(monkeypatch):
    monkeypatch.setattr(changes, "lasting_jumps", lambda posterior: [])
    table = steady(0)
    assert play(watcher(6), table).changes() == []
    table[50:, 2] += 9
    (change,) = play(watcher(6), table).changes()
    assert (change.item, change.round, change.after) == (2, 51, pytest.approx(21, abs=1))


def test_a_fall_is_not_understated_where_workers_also_drift():
    oracle, sizes = ck.make_oracle(ck.Matching(4, 6), outcomes=ck.Rewards(0, ITEMS)), []
    for seed in range(16):
        office, learner = Office(oracle, seed, 250), ck.auto_learner(oracle, seed=seed)
        ck.simulate(learner, office, 250, seed=seed)
        sizes += [each.before - each.after for each in learner.changes() if each.item == office.faller]
    assert len(sizes) >= 10
    assert np.mean(sizes) == pytest.approx(0.25 * ITEMS, rel=0.12)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("later", "by"), [((56, 2), 60), (slice(55, None), 15)], ids=["wild value", "general rise"])
def test_what_happens_soon_after_a_change_is_no_part_of_it(seed, later, by):
    table = steady(seed, 120)
    table[50:, 2] += 9
    table[later] += by
    (change,) = (each for each in play(watcher(6, seed), table).changes() if each.item == 2)
    assert (change.round, change.before) == (51, pytest.approx(12, abs=1.5))


def test_a_prior_that_is_far_off_for_some_elements_is_no_change():
    rng = np.random.default_rng(0)
    means = np.append(np.full(12, 70.0), rng.normal(50, 1, 48))
    learner = ck.Thompson(watcher(60).oracle, seed=0, prior=(50, 1), noise=0.2)
    assert play(learner, rng.normal(means, 0.2, (100, 60))).changes() == []
