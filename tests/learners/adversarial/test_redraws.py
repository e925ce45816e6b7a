"""FPL where it resamples as it asks: under totals, and in rounds with pins, problems, costs or rules."""

import itertools

import numpy as np
import pytest
from adversaries import KINDS, build, coins, leader_trap, play

import cpmkit as ck
from cpmkit.core.situation import USUAL
from cpmkit.learners.adversarial.noise import NoiseTable
from cpmkit.learners.adversarial.redraws import Redraws


@pytest.mark.parametrize("draws", [0, 1, 3])
def test_matrix_resampling_has_the_exact_expectation_of_a_cut_off_series(draws):
    actions, chances, losses = [[0], [1, 2], [0, 1, 3]], np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.9, 0.4, 0.6])
    oracle = ck.make_oracle(ck.Explicit(actions, 4))
    table = np.array([np.isin(range(4), each) for each in actions], dtype=float)
    mean = np.zeros(4)
    for played, *drawn in itertools.product(range(3), repeat=1 + draws):
        redraws = Redraws(oracle, USUAL, lambda count, drawn=drawn: 1 - 2 * table[drawn])
        direction = redraws.direction(np.array(actions[played]), draws)
        mean += chances[[played, *drawn]].prod() * (table[played] @ losses) * direction
    moment = (table.T * chances / table.sum(axis=1)) @ table
    assert mean == pytest.approx(losses - np.linalg.matrix_power(np.eye(4) - moment, draws + 1) @ losses, abs=1e-12)


@pytest.mark.parametrize("cap", [1, 2, 6])
def test_counts_have_the_exact_expectation_of_a_capped_geometric(cap):
    oracle, mean = ck.make_oracle(ck.TopK(2, 1)), 0
    for script in itertools.product([0, 1], repeat=cap - 1):
        rows = iter(np.eye(2)[list(script)])
        redraws = Redraws(oracle, USUAL, lambda count, rows=rows: np.array(list(itertools.islice(rows, count))))
        mean += 0.3 ** sum(script) * 0.7 ** script.count(0) * redraws.counts(np.array([0]), cap)[0]
    assert mean == pytest.approx((1 - 0.7**cap) / 0.3, abs=1e-12)


def test_totals_are_learnt_where_actions_are_too_many_to_list():
    means = np.repeat([0.1, 0.9], [6, 24])
    learner = build("FPL", "total", ck.TopK(30, 6))
    assert play(learner, coins(means, 1200))[-200:].mean(axis=0) @ means < 0.6 + (6 * means.mean() - 0.6) / 2


def test_totals_withstand_the_leader_trap():
    table = leader_trap([0, 1], 4, 1500)
    regret = (play(build("FPL", "total", ck.TopK(4, 2)), table) * table).sum() - np.sort(table.sum(axis=0))[:2].sum()
    assert regret < 4 * np.sqrt(1500)


@pytest.mark.parametrize("situation", [{"include": [5]}, {"costs": [0, 0.5, 0, 0, 0, 0]}, {"problem": ck.TopK(6, 3)}])
def test_a_late_tell_needs_no_oracle_and_weighs_each_element_by_its_own_round(situation):
    learner = build("FPL", "semi", ck.TopK(6, 2), resamples=200)
    weights = np.zeros(6)
    for _ in range(1500):
        decision = learner.ask(**situation)
        weights[decision.action] += learner._weighted(decision, decision.action[::-1], np.ones(len(decision.action)))[
            ::-1
        ]
    assert weights / 1500 == pytest.approx(np.ones(6), abs=0.2)
    calls = learner.oracle.calls
    learner.tell(7, np.arange(len(learner.pending()[6].action)) / 3)
    assert learner.oracle.calls == calls


@pytest.mark.parametrize("feedback", ["full", "semi", "total"])
def test_an_element_that_is_seldom_on_offer_is_not_flattered(feedback):
    """Element 1 costs too much in nine rounds of ten, and its small discount in the tenth does not make it best."""
    learner, table = build("FPL", feedback, ck.TopK(3, 1)), coins(np.array([0.3, 0.8, 0.6]), 3000)
    chosen = []
    for now, outcome in enumerate(table):
        decision = learner.ask(costs={1: 5 if now % 10 else -0.1})
        learner.tell(decision, decision.view.apply(outcome))
        chosen += decision.items
    assert np.mean(np.array(chosen[1500::10]) == 0) > 0.5
    assert learner.recommend(costs={1: -0.1}) == [0]
    assert learner.recommend(costs={1: -0.9}) == [1]


def test_trips_with_their_own_ends_share_what_is_learnt(tmp_path):
    ring = ck.Paths([(each, (each + 1) % 6) for each in range(6)], 0, 3, directed=False)
    learner, rng = build("FPL", "semi", ring), np.random.default_rng(0)
    means, regrets = np.array([0.1, 0.1, 0.1, 0.1, 0.95, 0.1]), []
    for outcome in coins(means, 1200):
        source, target = rng.choice(6, 2, replace=False).tolist()
        decision = learner.ask(problem=ring.replace(source=source, target=target))
        learner.tell(decision, decision.view.apply(outcome))
        regrets.append(4 in decision.action)
    assert np.mean(regrets[-400:]) < 0.1
    ck.save(learner, tmp_path / "learner")
    assert np.array_equal(play(ck.load(tmp_path / "learner"), coins(means, 50)), play(learner, coins(means, 50)))


def test_a_changed_size_counts_each_elements_whole_loss():
    learner = build("FPL", "full", ck.TopK(3, 2), outcomes=ck.Losses(10, 11))
    play(learner, [[10.1, 10.2, 10.9]] * 100)
    assert learner.ask(problem=ck.Explicit([[0, 1], [2]], 3)).items == [2]


def test_what_cannot_respect_a_situation_names_what_can():
    with pytest.raises(ck.IncompatibleError, match="or use FPL"):
        build("MirrorDescent", "semi", ck.TopK(3, 1)).ask(include=[0])
    learner = build("FPL", "semi", ck.TopK(3, 1), tuning="paper", horizon=10)
    with pytest.raises(ck.IncompatibleError, match="Use the default tuning"):
        learner.ask(include=[0])
    assert learner.rounds == 0


@pytest.mark.parametrize("feedback", [ck.FullInformation(), ck.SemiBandit(), ck.FullBandit()], ids=repr)
def test_it_keeps_three_rules_at_once_and_still_learns(feedback, tmp_path):
    """Element 0 is best but dear, and element 5 is worst but owed a share. Elements 3 and 4 are of no use."""
    spend = np.array([3.0, 1, 1, 1, 1, 1])
    rules = [ck.Budget(spend, 3, reserve=4), ck.Quota({"owed": [5]}, at_least=0.2), ck.Switching(0.1, max_moves=1)]
    oracle = ck.make_oracle(ck.TopK(6, 2), feedback=feedback, outcomes=ck.Losses())
    learner = ck.auto_learner(oracle, adversarial=True, rules=rules, seed=0, resamples=6)
    table = np.tile([0.0, 0.2, 0.3, 0.9, 0.9, 1.0], (400, 1))
    played, rounds = play(learner, table), np.arange(1, 401)
    assert ((played @ spend).cumsum() <= 3 * rounds + 4).all()
    assert (played[:, 5].cumsum() >= 0.2 * rounds - 5).all()
    assert np.diff(played, axis=0).clip(min=0).sum(axis=1).max() == 1
    assert played[200:, 3:5].mean() < 0.12
    ck.save(learner, tmp_path / "learner")
    assert np.array_equal(play(ck.load(tmp_path / "learner"), table[:20]), play(learner, table[:20]))


def test_a_promise_about_means_is_refused():
    with pytest.raises(ck.IncompatibleError, match="Use Thompson"):
        build("FPL", "semi", ck.TopK(3, 1), rules=[ck.Baseline([0])])


@pytest.mark.parametrize(
    ("kind", "feedback", "situation"),
    [
        *((kind, "semi", {"exclude": [1]}) for kind in KINDS),
        ("Exp2", "total", {}),
        ("FPL", "total", {}),
        ("FPL", "semi", {"include": [4], "costs": {0: 0.3}}),
    ],
)
def test_chances_are_the_shares_of_next_decisions_and_change_nothing(kind, feedback, situation):
    learner, twin = (build(kind, feedback, ck.TopK(5, 2)) for _ in range(2))
    table = coins(np.linspace(0.3, 0.7, 5), 20)
    play(learner, table), play(twin, table)
    chances, shares = learner.chances(**situation), np.zeros(5)
    assert learner.ask(**situation) == twin.ask(**situation)
    for _ in range(800):
        # Asking widens the next round's noise, so each draw starts from the same state.
        twin.rounds = 20
        twin.open_decisions.held.clear()
        if kind.startswith("FPL"):
            twin._choice_noise = NoiseTable(int(twin.rng.integers(2**32)), 5, frechet="frechet" in kind)
        shares[twin.ask(**situation).action] += 1 / 800
    assert chances == pytest.approx(shares, abs=0.08)
    assert chances.sum() == pytest.approx(2)
