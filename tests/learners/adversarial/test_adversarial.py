"""What FPL, Exp2 and MirrorDescent must all do."""

import pickle

import numpy as np
import pytest
from adversaries import CELLS, KINDS, build, coins, leader_trap, play, punisher, sleeper

import cpmkit as ck

cells = pytest.mark.parametrize(("kind", "feedback"), CELLS)
main_cells = pytest.mark.parametrize(("kind", "feedback"), [cell for cell in CELLS if " " not in cell[0]])
tunings = pytest.mark.parametrize("tuning", ["default", "paper"])

TRIANGLE = ck.Paths([(0, 1), (1, 2), (0, 2)], 0, 2)
# Two routes of unequal length, and a cycle: 0-1-4 is elements 0 and 1, and 0-2-3-4 is 2, 3 and 4.
LOOPED = ck.Paths([(0, 1), (1, 4), (0, 2), (2, 3), (3, 4), (1, 2), (3, 1)], 0, 4)
UNITS = {
    "floor favours the short": (ck.Losses(10, 20), [10.2, 10.2, 15], [2]),
    "long beats its floor": (ck.Losses(1, 11), [1.2, 1.2, 10], [0, 1]),
    "rewards favour the long": (ck.Rewards(10, 20), [10.2, 10.2, 15], [0, 1]),
    "one great reward": (ck.Rewards(0, 1), [0.1, 0.1, 0.9], [2]),
    "negative rewards": (ck.Rewards(-20, -10), [-10.2, -10.2, -15], [2]),
    "ranges differ": (ck.Losses([0, 0, 5], [10, 100, 6]), [9, 60, 5.5], [2]),
    "a known constant": (ck.Losses([0, 0, 15], [10, 10, 15]), [2, 3, 15], [0, 1]),
}


@cells
@tunings
def test_best_means_best_in_the_users_units(kind, feedback, tuning):
    rounds = 300 if feedback == "full" else 1500 if tuning == "paper" else 600
    for name, (outcomes, values, best) in UNITS.items():
        learner = build(kind, feedback, TRIANGLE, outcomes=outcomes, tuning=tuning, horizon=rounds)
        played = play(learner, np.tile(values, (rounds, 1)))
        assert learner.recommend() == TRIANGLE.labels.take(np.array(best)), name
        assert played[-100:, best].mean() > 0.7, name


@main_cells
@tunings
def test_the_empty_action_is_played_only_if_it_is_best(kind, feedback, tuning):
    for values, best in (([0.8, -0.8], [0]), ([-0.8, -0.8], [])):
        problem, outcomes = ck.Knapsack([1, 1], 1), ck.Rewards(-1, 1)
        learner = build(kind, feedback, problem, outcomes=outcomes, tuning=tuning, horizon=600)
        played = play(learner, np.tile(values, (600, 1)))
        assert learner.recommend() == best
        assert played[-100:].mean(axis=0) == pytest.approx([len(best), 0], abs=0.3)


@pytest.mark.parametrize("feedback", ["full", "semi"])
@pytest.mark.parametrize("kind", ["FPL", "Exp2", "MirrorDescent"])
def test_three_of_eight_costs_under_a_tenth_of_random_play(kind, feedback):
    # tests/reproduce has every variant and both tunings.
    means = np.repeat([0.7, 0.3], [5, 3])
    run = ck.simulate(build(kind, feedback, ck.TopK(8, 3)), ck.Bernoulli(means), 20_000, seed=0)
    assert run.final_regret < 0.1 * 20_000 * 3 * (means.mean() - 0.3)


@pytest.mark.parametrize(
    ("problem", "first", "second"),
    [(ck.TopK(6, 2), [0, 1], [2, 3]), (LOOPED, [0, 1], [2, 3, 4])],
    ids=["top-k", "cycles"],
)
@pytest.mark.parametrize(
    ("kind", "feedback"), [("FPL", "full"), ("FPL", "semi"), ("FPL frechet", "semi"), ("Exp2", "semi")]
)
def test_the_default_withstands_adversaries(kind, feedback, problem, first, second):
    rounds = 2000
    for environment in (
        ck.Replay(leader_trap(first, problem.dim, rounds)),
        ck.Replay(sleeper(first, second, problem.dim, rounds)),
        punisher(problem.dim),
    ):
        # Following the leader loses over half a unit a round to the first two.
        assert ck.simulate(build(kind, feedback, problem), environment, rounds).final_regret < 0.15 * rounds


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "Exp2"])
def test_the_default_keeps_weights_nonnegative_on_a_graph_with_cycles(kind, monkeypatch):
    learner, least = build(kind, "semi", LOOPED), []
    minimiser, first_hits = learner.oracle.minimiser, learner.oracle.first_hits
    monkeypatch.setattr(learner.oracle, "minimiser", lambda w, *rest: least.append(w.min()) or minimiser(w, *rest))
    monkeypatch.setattr(
        learner.oracle,
        "first_hits",
        lambda b, s, n, *rest: least.append((b + s * n).min()) or first_hits(b, s, n, *rest),
    )
    played = play(learner, coins([0.7, 0.7, 0.1, 0.1, 0.1, 0.5, 0.5], 300))
    assert min(least) >= 0
    assert played[-100:, 2:5].mean() > 0.8


@cells
@tunings
def test_a_saved_or_pickled_learner_goes_on_exactly(kind, feedback, tuning, tmp_path):
    problem, table = ck.Matching(3, 3), coins(np.linspace(0.2, 0.8, 9), 40)
    learner = build(kind, feedback, problem, tuning=tuning, horizon=100)
    play(learner, table[:5], exclude=[(0, 0)])
    waiting = [learner.ask(), learner.ask(exclude=[(1, 1)])]
    play(learner, table[5:15])
    ck.save(learner, tmp_path / "learner")
    copies = [learner, ck.load(tmp_path / "learner"), pickle.loads(pickle.dumps(learner))]
    for each in copies:
        for decision in reversed(waiting):
            each.tell(decision.id, decision.view.apply(table[0]))
    first, *others = [(play(each, table[15:]).tolist(), each._excess.tolist()) for each in copies]
    assert others == [first, first]


@main_cells
def test_an_absence_neither_flatters_a_bad_element_nor_hides_a_good_one(kind, feedback):
    means = np.array([0.1, 0.9, 0.4, 0.4, 0.4])
    learner = build(kind, feedback, ck.TopK(5, 1))
    assert not play(learner, coins(means, 800), exclude=[0, 1])[:, :2].any()
    shares = play(learner, coins(means, 1200, seed=1)).mean(axis=0)
    assert shares[1] < 0.1
    assert learner.recommend() == [0]


@pytest.mark.parametrize("feedback", ["full", "semi"])
@pytest.mark.parametrize("kind", ["FPL", "Exp2", "MirrorDescent"])
def test_values_that_never_come_do_not_flatter_their_element(kind, feedback):
    learner, rng = build(kind, feedback, ck.TopK(4, 2)), np.random.default_rng(0)
    for outcome in coins([0.3, 0.3, 0.7, 0.7], 800):
        decision = learner.ask()
        values = decision.view.apply(outcome).tolist()
        lost = [min(row) >= 2 and rng.random() < 0.7 for row in decision.probes]
        learner.tell(decision, [None if gone else value for value, gone in zip(values, lost, strict=True)])
    assert learner.recommend() == [0, 1]


@main_cells
def test_a_round_without_any_value_is_left_out(kind, feedback):
    learner = build(kind, feedback, ck.TopK(4, 2))
    play(learner, coins([0.3, 0.3, 0.7, 0.7], 20))
    before, decision = learner._totals(), learner.ask()
    learner.tell(decision, [None] * len(decision.probes))
    assert np.array_equal(learner._totals(), before)


@main_cells
def test_bursts_spread_their_choices_and_may_be_told_in_any_order(kind, feedback):
    learner, rng, means = build(kind, feedback, ck.TopK(6, 2)), np.random.default_rng(0), np.repeat([0.2, 0.8], [2, 4])
    for burst in range(6):
        decisions = [learner.ask() for _ in range(100)]
        if not burst:
            assert np.bincount(np.concatenate([each.action for each in decisions]), minlength=6).min() >= 18
        for place in rng.permutation(100):
            learner.tell(decisions[place], decisions[place].view.apply(1.0 * (rng.random(6) < means)))
    assert learner.recommend() == [0, 1]


@main_cells
def test_ties_are_broken_fairly_by_the_seed(kind, feedback):
    learners = [build(kind, feedback, ck.TopK(3, 1), seed=seed) for seed in range(90)]
    for choices in ([each.recommend()[0] for each in learners], [each.ask().items[0] for each in learners]):
        assert np.bincount(choices, minlength=3).min() >= 15


@main_cells
@tunings
def test_migration_keeps_what_was_learnt_and_finds_a_newcomer(kind, feedback, tuning):
    old = build(kind, feedback, ck.TopK(["a", "b", "c"], 1), tuning=tuning, horizon=1500)
    play(old, coins([0.9, 0.5, 0.9], 400))
    new = build(kind, feedback, ck.TopK(["good", "c", "b", "bad"], 1), tuning=tuning, horizon=1500, seed=1)
    new.rounds = old.rounds
    new._inherit(old, np.array([-1, 2, 1, -1]))
    assert new.recommend(exclude=["good", "bad"]) == ["b"]
    assert play(new, coins([0.05, 0.9, 0.5, 0.9], 1000))[-300:, 0].mean() > 0.5


@cells
def test_a_problem_with_one_action_is_no_trouble(kind, feedback):
    for tuning in ("default", "paper"):
        assert play(build(kind, feedback, ck.TopK(2, 2), tuning=tuning, horizon=5), coins([0.5, 0.5], 5)).all()


@pytest.mark.parametrize("kind", ["FPL", "Exp2", "MirrorDescent"])
def test_bad_options_and_feedback_are_refused_with_a_cure(kind):
    with pytest.raises(ck.InputError, match="Pass horizon="):
        build(kind, "semi", ck.TopK(3, 1), tuning="paper")
    with pytest.raises(ck.InputError, match="tuning must be"):
        build(kind, "semi", ck.TopK(3, 1), tuning="published")
    with pytest.raises(ck.IncompatibleError, match=r"not Aggregate.*Thompson"):
        KINDS[kind][0](ck.make_oracle(ck.TopK(3, 2), feedback=ck.Aggregate(1), outcomes=ck.Losses()))


@pytest.mark.parametrize("kind", ["FPL", "MirrorDescent"])
def test_paper_tunings_on_cycles_need_a_backend_that_takes_negative_weights(kind):
    with pytest.raises(ck.IncompatibleError, match=r"negative weights.*default tuning"):
        build(kind, "semi", LOOPED, backend="native", tuning="paper", horizon=10)
    played = play(build(kind, "full", LOOPED, backend="ortools", tuning="paper", horizon=10), np.zeros((3, 7)))
    assert all(LOOPED.contains(np.flatnonzero(marks)) for marks in played)


def test_the_automatic_choice_fits_the_oracle():
    def chosen(problem, feedback=None, high=1):
        oracle = ck.make_oracle(problem, feedback=feedback, outcomes=ck.Losses(0, high))
        return ck.auto_learner(oracle, adversarial=True).name

    assert chosen(LOOPED) == chosen(LOOPED, high=np.arange(1, 8)) == chosen(ck.Matching(20, 20)) == "MirrorDescent"
    assert chosen(LOOPED, ck.FullInformation()) == "FPL"
    assert chosen(ck.Knapsack(np.ones(100), 5)) == "FPL"
    assert chosen(LOOPED, ck.FullBandit()) == "Exp2"
    with pytest.raises(ck.IncompatibleError, match="Thompson"):
        chosen(LOOPED, ck.Aggregate(1))


@pytest.mark.parametrize("kind", ["FPL", "Exp2", "MirrorDescent"])
def test_a_decision_is_explained_by_the_averages_so_far(kind):
    learner = build(kind, "full", ck.TopK(4, 2), outcomes=ck.Rewards())
    play(learner, [[0.9, 0.1, 0.5, 0.3], [0.7, 0.3, 0.7, 0.5]] * 10)
    found = learner.explain(learner.ask())
    assert (found.best, found.runner_up) == ([0, 2], [0, 3])
    assert found.best_expected == pytest.approx(0.8 + 0.6)
