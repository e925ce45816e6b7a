"""The default tunings take their scale from the values seen, whatever range was declared."""

from pathlib import Path

import numpy as np
import pytest
from adversaries import CELLS, build, coins, play
from brute import all_actions

import cpmkit as ck
from cpmkit.learners.adversarial.scale import Scale

cells = pytest.mark.parametrize(("kind", "feedback"), CELLS)
main_cells = pytest.mark.parametrize(("kind", "feedback"), [cell for cell in CELLS if " " not in cell[0]])

SUBSETS = ck.TopK(6, 2)
KNAPSACK = ck.Knapsack([1, 1, 2, 2, 3], 4)
LOOPED = ck.Paths([(0, 1), (1, 4), (0, 2), (2, 3), (3, 4), (1, 2), (3, 1)], 0, 4)


def rough_play(learner, table):
    """Play with late and missing values and with exclusions, and return the actions."""
    actions = []
    for now, outcome in enumerate(table):
        actions.append(learner.ask(exclude=learner.oracle.labels.take(np.array([1])) if now % 7 == 2 else ()).items)
        if now > 1:
            late = learner.pending()[0]
            values = late.view.apply(outcome).tolist()
            learner.tell(late, [None, *values[1:]] if values and now % 5 == 2 else values)
    return actions


@cells
def test_a_new_unit_zero_and_sense_change_no_decision(kind, feedback):
    table = coins(np.linspace(0.3, 0.7, 6), 60)
    plain = rough_play(build(kind, feedback, SUBSETS), table)
    assert plain == rough_play(build(kind, feedback, SUBSETS, outcomes=ck.Rewards(8, 72)), 72 - 64 * table)


@cells
@pytest.mark.parametrize(
    ("problem", "sense"), [(KNAPSACK, ck.Rewards), (LOOPED, ck.Losses)], ids=["knapsack", "cycles"]
)
def test_a_new_unit_changes_no_decision_where_sizes_and_ranges_differ(kind, feedback, problem, sense):
    low, high = np.linspace(0, 1, problem.dim), np.linspace(5, 2, problem.dim)
    table = np.random.default_rng(0).uniform(low, high, (30, problem.dim))
    small, large = (
        rough_play(build(kind, feedback, problem, outcomes=sense(unit * low, unit * high)), unit * table)
        for unit in (1e-12, 3600)
    )
    assert small == large


@cells
def test_how_loose_a_loose_range_is_changes_no_decision(kind, feedback):
    table = np.random.default_rng(0).normal(np.arange(6), 1, (60, 6))
    loose, looser = (
        rough_play(build(kind, feedback, SUBSETS, outcomes=ck.Losses(*ends)), table)
        for ends in ((-1e4, 1e6), (-1e40, 1e30))
    )
    assert loose == looser


@main_cells
@pytest.mark.parametrize(
    ("problem", "tight", "loose"),
    [
        (SUBSETS, ck.Rewards(0, 1), ck.Rewards(0, 100)),
        (KNAPSACK, ck.Rewards(0, 1), ck.Rewards(-1e4, 1e6)),
        (LOOPED, ck.Losses(2, 3), ck.Losses(0, 1e9)),
    ],
    ids=["subsets", "knapsack", "cycles"],
)
def test_a_loose_range_costs_little(kind, feedback, problem, tight, loose):
    means = np.resize([0.8, 0.9, 0.2, 0.1], problem.dim)
    losses = tight.sign * (tight.low + means)
    costs = np.array([losses[list(action)].sum() for action in all_actions(problem)])

    def regret(outcomes):
        learners = [build(kind, feedback, problem, outcomes=outcomes, seed=seed) for seed in range(3)]
        played = [play(each, tight.low + coins(means, 200, seed)) for seed, each in enumerate(learners)]
        return np.mean(played @ losses) - costs.min()

    # On the graph the tight floors alone give the best route away. Without them, each other route needs a few tries.
    assert regret(loose) < 2 * regret(tight) + 0.05 * (costs.mean() - costs.min())


@main_cells
@pytest.mark.parametrize("problem", [ck.TopK(4, 1), ck.Explicit([[0, 1], [1, 2], [3]], 4)], ids=["equal", "unequal"])
def test_a_value_far_beyond_all_those_seen_is_found(kind, feedback, problem):
    for seed in range(3):
        learner = build(kind, feedback, problem, outcomes=ck.Rewards(0, 1e6), seed=seed)
        assert play(learner, np.tile([0.1, 0.1, 0.1, 5], (300, 1)))[-100:, 3].mean() > 0.7


def test_the_statistics_are_those_of_the_relative_values():
    ranges, scale = np.array([1, 0.5, 0.1]), Scale()
    table = np.random.default_rng(0).normal(7, 2, (500, 3))
    for row in table:
        scale.add(row * ranges, ranges, None)
    assert (scale.least, scale.most) == pytest.approx((table.min(), table.max()))
    assert scale.level == pytest.approx(np.average(table.mean(axis=0), weights=ranges))
    assert scale.spread == pytest.approx(2, rel=0.1)


def test_rounding_error_is_no_spread():
    scale = Scale()
    scale.add(np.full(3, 0.1), np.ones(3), None)
    assert scale.squares > 0 == scale.spread


def test_a_learner_that_measured_from_the_floor_is_saved_anew_and_goes_on_exactly(tmp_path):
    old = ck.load(Path(__file__).parents[2] / "saving" / "formats" / "version-1" / "FPL.learner")
    ck.save(old, tmp_path / "again")
    again, table = ck.load(tmp_path / "again"), coins(np.linspace(0.2, 0.8, 8), 30)
    assert np.array_equal(play(old, table), play(again, table))
    assert np.array_equal(old._believed_losses(), again._believed_losses())
