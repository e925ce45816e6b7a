"""Sweeps, kept rounds, tables and panels."""

import re
from itertools import chain, pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import stats

import cpmkit as ck
from cpmkit.experiments.regret.moves import MoveCounter
from cpmkit.experiments.summaries.tables import Interval

GRID = {"arms": [4, 6, 40], "resamples": [1, 8]}
ODD = "[a|b] $x_1$ <i> 5% & \\input{y}\n"


def setup(arms, resamples):
    oracle = ck.make_oracle(ck.TopK(arms, 2), outcomes=ck.Rewards())
    learners = {
        "FPL": lambda seed: ck.FPL(oracle, seed=seed, resamples=resamples),
        ODD: lambda seed: ck.CombUCB(oracle, seed=seed),
    }
    return learners, ck.Bernoulli(np.linspace(0.1, 0.9, arms))


@pytest.fixture(scope="module")
def result():
    return ck.sweep(setup, GRID, 40, seeds=3, keep=True)


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    pyplot.close("all")


def test_each_point_is_the_comparison_made_alone(result):
    assert result.points[1] == {"arms": 4, "resamples": 8}
    alone = ck.compare(*setup(6, 8), 40, seeds=3).summary().drop(columns="seconds")
    pd.testing.assert_frame_equal(result.at(arms=6, resamples=8).summary().drop(columns="seconds"), alone)
    pd.testing.assert_frame_equal(result.summary().sort_index().loc[6, 8].drop(columns="seconds"), alone.sort_index())
    last = result.to_frame().query("arms == 6 and resamples == 8 and learner == 'FPL' and round == 40")
    assert last["regret"].mean() == pytest.approx(alone.loc["FPL", "regret_mean"])
    with pytest.raises(ck.InputError, match="2 points have arms = 6"):
        result.at(arms=6)


def test_a_wider_grid_reuses_the_stored_runs_with_their_rounds(tmp_path):
    first = ck.sweep(setup, {"arms": [4], "resamples": [1]}, 20, seeds=1, store=tmp_path, keep=True)
    second = ck.sweep(setup, {"arms": [4], "resamples": [1, 2]}, 20, seeds=1, store=tmp_path, keep=True)
    assert [each.runs["FPL"][0].reused for each in second.comparisons] == [True, False]
    made, stored = (each.comparisons[0].runs["FPL"][0] for each in (first, second))
    assert np.array_equal(made.actions, stored.actions)
    assert (made.payoffs.tolist(), made.switches) == (stored.payoffs.tolist(), stored.switches)


def test_the_horizon_may_be_a_parameter():
    found = ck.sweep(lambda horizon: setup(4, 1), {"horizon": [5, 9]}, seeds=1)
    assert [each.runs["FPL"][0].rounds[-1] for each in found.comparisons] == [5, 9]


def test_a_point_that_fails_is_named_and_the_others_stay():
    def only_fpl(resamples):
        learners, environment = setup(4, resamples)
        return {"FPL": learners["FPL"]}, environment

    with pytest.warns(UserWarning, match="'FPL' failed with seed 0 at resamples = -1"):
        found = ck.sweep(only_fpl, {"resamples": [-1, 2]}, 5, seeds=2)
    assert (found.points, len(found.failures)) == ([{"resamples": 2}], 2)
    assert [each.point for each in set(found.failures)] == [{"resamples": -1}] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": {"arms": 4, "resamples": [1]}}, r"arms must list its values, as in \[4\]"),
        ({"grid": {"arms": [4, 4.0], "resamples": [1]}}, "the value 4 twice"),
        ({"grid": {"arms": [], "resamples": [1]}}, "has no values"),
        ({"grid": {"arms": [4]}}, "missing a required argument: 'resamples'"),
        ({"grid": {"seed": [4]}}, "column of the results"),
        ({"grid": {"arms": range(10**12)}}, "limit of 10,000"),
        ({"horizon": None}, "number of rounds once"),
        ({"setup": lambda **point: setup(**point)[0]}, "must return"),
        ({"hide_context": ["FLP"]}, "no learner"),
    ],
)
def test_a_bad_sweep_is_refused(change, message):
    with pytest.raises(ck.InputError, match=message):
        ck.sweep(**{"setup": setup, "grid": GRID, "horizon": 5} | change, seeds=1)


@given(st.lists(st.lists(st.none() | st.lists(st.integers(0, 3), unique=True), max_size=5), max_size=4))
def test_moves_agree_with_sets_however_the_rounds_are_cut(batches):
    moves = MoveCounter(4)
    made = [[each for each in batch if each is not None] for batch in batches]
    entered = [moves.add(np.array([*chain(*own)], dtype=int), np.array([*map(len, own)], dtype=int)) for own in made]
    sets = [set(each) for batch in batches for each in batch if each is not None]
    assert moves.switches == sum(one != other for one, other in pairwise(sets))
    new = [len(other - one) for one, other in pairwise(sets)]
    played = [*chain(*entered)]
    assert (played[1:], moves.entries) == (new, sum(new))


@pytest.mark.parametrize("kind", [ck.FPL, ck.PEGE])
def test_keeping_the_rounds_changes_nothing_and_they_add_up(kind):
    oracle, means = ck.make_oracle(ck.TopK(4, 2), outcomes=ck.Rewards()), np.array([0.9, 0.7, 0.5, 0.3])
    plain, kept = (ck.simulate(kind(oracle, seed=0), ck.Bernoulli(means), 600, seed=0, keep=keep) for keep in (0, 1))
    assert plain.actions is plain.payoffs is None
    assert kept.regret == pytest.approx(plain.regret)
    assert kept.final_regret == pytest.approx(sum(1.6 - means[each].sum() for each in kept.actions))
    assert plain.switches == kept.switches == sum(set(one) != set(other) for one, other in pairwise(kept.actions))


def test_kept_payoffs_are_the_rounds_own_and_idle_rounds_have_none():
    oracle, table = ck.make_oracle(ck.TopK(3, 2), outcomes=ck.Rewards()), np.random.default_rng(0).random((200, 3))
    run = ck.simulate(ck.FPL(oracle, seed=0), ck.Absences(ck.Replay(table), 0.2), 200, seed=0, keep=True)
    expected = [row[action].sum() if len(action) else np.nan for row, action in zip(table, run.actions, strict=True)]
    assert run.payoffs == pytest.approx(expected, nan_ok=True)
    assert np.isnan(run.payoffs).sum() == run.idle_rounds > 0
    with pytest.raises(ck.InputError, match="numbers to keep"):
        ck.simulate(ck.FPL(oracle), ck.Bernoulli([0, 0, 1]), 10**9, keep=True)


def test_a_metric_gets_students_interval(result):
    metrics = {"tail": lambda run: np.percentile(run.payoffs, 20) + run.switches}
    comparison = result.comparisons[0]
    values = list(map(metrics["tail"], comparison.runs["FPL"]))
    row = comparison.summary(metrics=metrics).loc["FPL"]
    assert (row["tail_low"], row["tail_high"]) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    with pytest.raises(ck.InputError, match="keep=True"):
        ck.compare(*setup(4, 1), 5, seeds=1).to_markdown(metrics=metrics)


@pytest.mark.parametrize(
    ("mean", "margin", "text"),
    [(12345.678, 123, "12,346 ± 123"), (0.51234, 0.0123, "0.512 ± 0.012"), (1.23456, np.nan, "1.235"), (0, 0, "0 ± 0")],
)
def test_figures_are_rounded_to_their_margin(mean, margin, text):
    assert Interval(mean, margin).written() == text


def test_tables_hold_the_intervals_and_names_stay_text(result):
    row = result.summary().loc[40, 8, "FPL"]
    cell = Interval(row["regret_mean"], row["regret_high"] - row["regret_mean"])
    lines = result.to_markdown().splitlines()
    assert [len(re.split(r"(?<!\\)\|", line)) for line in lines] == [6] * 8
    assert lines[-1].startswith(f"| 40 | 8 | {cell.written()} |")
    assert r"\[a\|b\] &#36;x\_1&#36; &#60;i&#62; 5% &#38; \\input\{y\}" in lines[0]
    assert "40 & 8 & $" + cell.written(r" \pm ") + "$ &" in result.to_latex()
    name = r"{[}a\textbar{}b] \$x\_1\$ \textless{}i\textgreater{} 5\% \& \textbackslash{}input\{y\} "
    assert f"\n{name} & $" in result.comparisons[0].to_latex()


def test_a_parameter_that_looks_like_a_formula_stays_text(tmp_path):
    ck.sweep(lambda **point: setup(4, 1), {"=kind": ["=1+1"]}, 1, seeds=1).to_csv(tmp_path / "a.csv")
    assert [line[:6] for line in (tmp_path / "a.csv").read_text("utf-8-sig").splitlines()[:2]] == ["'=kind", "'=1+1,"]


def test_six_panels_share_one_legend_that_covers_nothing(result):
    panels = {str(place): each.runs for place, each in enumerate(result.comparisons)}
    panels["1"] = dict(reversed(panels["1"].items()))
    figure = ck.plot_panels(panels)
    figure.draw_without_rendering()
    (legend,), boxes = figure.legends, [ax.get_tightbbox() for ax in figure.axes]
    assert (figure.get_figwidth(), len(boxes), legend.get_texts()[0].get_text()) == (7, 6, "FPL")
    assert not any(ax.get_legend() for ax in figure.axes)
    assert not legend.get_window_extent().count_overlaps(boxes)
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 6
    colours = {line.get_color() for ax in figure.axes for line in ax.lines if line.get_label() == "FPL"}
    assert colours == {legend.legend_handles[0].get_color()}
    assert ck.plot_panels(result, log=True).axes[1].get_title() == "arms = 4, resamples = 8"


def test_regret_is_drawn_against_the_parameter(result):
    figure = result.plot("arms")
    assert [ax.get_title() for ax in figure.axes] == ["resamples = 1", "resamples = 8"]
    assert figure.axes[0].get_ylim() == figure.axes[1].get_ylim()
    sizes, regrets = figure.axes[1].containers[0].lines[0].get_data()
    assert list(sizes) == GRID["arms"]
    assert list(regrets) == pytest.approx([result.summary().loc[(size, 8, "FPL"), "regret_mean"] for size in sizes])
    with pytest.raises(ck.InputError, match="Did you mean 'arms'"):
        result.plot("arm")
