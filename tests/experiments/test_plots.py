"""The pictures hold the numbers that they stand for."""

import io
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot, rc_context
from matplotlib.figure import Figure
from scipy import stats

import cpmkit as ck

# Matplotlib would take the first for a broken formula, and leave the second out of a legend.
NAMES = [r"$\oops$", "_hidden"]
SKILL = np.array([0.9, 0.5, 0.1, 0.2, 0.3, 0.8])
LINKS = [("s", "a"), ("a", "t"), ("s", "b"), ("b", "t")]
PLACES = {"s": (0, 0), "a": (1, 1), "b": (1, -1), "t": (2, 0)}


@pytest.fixture
def ax():
    figure = Figure(figsize=(4, 3), dpi=30)
    yield figure.subplots()
    figure.draw_without_rendering()


@pytest.fixture(scope="module")
def result():
    oracle = ck.make_oracle(ck.TopK(6, 2), outcomes=ck.Rewards())
    makers = [
        lambda seed: ck.FPL(oracle, seed=seed),
        lambda seed: ck.FPL(oracle, seed=seed, tuning="paper", horizon=99),
    ]
    return ck.compare(dict(zip(NAMES, makers, strict=True)), ck.Bernoulli(SKILL), 99, seeds=4)


def legend(ax):
    box = ax.get_legend()
    return [text.get_text() for text in box.get_texts()]


def taught(problem, means, known):
    learner = ck.Thompson(ck.make_oracle(problem, outcomes=ck.Rewards()), seed=0)
    learner.observe([[problem.labels[at]] for at in known] * 50, [means[at] for at in known] * 50)
    return learner


def test_regret_is_the_mean_with_its_t_interval(result, ax):
    assert result.plot(ax=ax, confidence=0.8) is ax
    for line, band, runs in zip(ax.lines, ax.collections, result.runs.values(), strict=True):
        assert line.get_xdata().tolist() == list(range(1, 100))
        assert line.get_ydata() == pytest.approx(np.mean([run.regret for run in runs], axis=0))
        corners = band.get_paths()[0].vertices
        ends = corners[corners[:, 0] == 99, 1]
        expected = stats.ttest_1samp([run.final_regret for run in runs], 0).confidence_interval(0.8)
        assert (ends.min(), ends.max()) == pytest.approx(expected)
    assert legend(ax) == NAMES[::-1]
    assert "80%" in ax.get_ylabel()


def test_a_log_plot_shows_the_whole_bound(result, ax):
    result.plot(ax=ax, log=True, bound={"theorem": lambda rounds: 100 * rounds**0.5})
    assert (ax.get_xscale(), ax.get_yscale(), legend(ax)[0]) == ("log", "log", "theorem")
    assert ax.lines[-1].get_ydata() == pytest.approx(100 * np.sqrt(np.arange(1, 100)))
    assert ax.get_ylim()[1] > 100 * 99**0.5


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("regret", [[0.0, 0.0], [1.0, -2.0]])
def test_regret_of_zero_or_less_can_be_drawn(regret, log, ax):
    ck.plot_regret(ck.Run(np.array([1, 2]), np.array(regret), 0, 0), ax=ax, log=log)
    assert not ax.collections
    assert np.isnan(ax.lines[0].get_ydata()[1]) if log else ax.get_ylim()[0] <= regret[1]


def test_curves_differ_in_more_than_colour(result, ax):
    ck.plot_regret({str(number): result.runs[NAMES[0]][0] for number in range(6)}, ax=ax)
    assert len({line.get_color() for line in ax.lines}) == 6
    assert len({str(line._unscaled_dash_pattern) for line in ax.lines}) == 6


def test_without_axes_a_new_figure_is_made(result):
    first, second = result.plot(), result.plot()
    assert first.figure is not second.figure is pyplot.gcf()
    pyplot.close("all")


def test_learned_means_stand_against_true_ones_and_the_unmeasured_apart(ax):
    believed = [0.4, 0.85, 0.1, 0.2, None, 0.7]
    assert ck.plot_matching(taught(ck.Matching(NAMES, 3), believed, [0, 1, 2, 3, 5]), SKILL, ax=ax) is ax
    marks = {line.get_marker() + str(line.get_color()): line.get_xydata() for line in ax.lines}
    assert marks["o#0072B2"] == pytest.approx(
        np.array([[0.9, 0.4], [0.5, 0.85], [0.1, 0.1], [0.2, 0.2], [0.8, 0.7]]), abs=0.02
    )
    assert marks["o#D55E00"][:, 0].tolist() == [0.5, 0.8]
    assert marks["sblack"][:, 0].tolist() == [0.9, 0.8]
    ((true, height),) = marks["x#555555"]
    assert true == 0.3
    assert ax.get_ylim()[0] < height < 0.1
    assert "unmeasured (1)" in legend(ax)
    assert [text.get_text() for text in ax.texts] == [f"{NAMES[0]} – 1", f"{NAMES[1]} – 2"]


def test_a_grid_shows_no_number_for_an_unmeasured_or_forbidden_pair(ax):
    problem = ck.Matching(NAMES, 2, allowed=[(NAMES[0], 0), (NAMES[1], 0), (NAMES[1], 1)])
    ck.plot_matching(taught(problem, [0.9, None, 0.2], [0, 2]), ax=ax)
    assert ax.images[-1].get_array().filled(-1) == pytest.approx(np.array([[0.9, -1], [-1, 0.2]]), abs=0.02)
    assert legend(ax) == ["recommended", "unmeasured", "not allowed"]
    assert [text.get_text() for text in ax.get_yticklabels()] == NAMES


def test_the_learned_and_the_best_route_lie_on_their_links(ax):
    learner = taught(ck.Paths(LINKS, "s", "t"), [0.9, 0.9, 0.1, 0.1], range(4))
    assert ck.plot_route(learner, [0.1, 0.1, 0.9, 0.9], positions=PLACES, ax=ax) is ax
    network, best, learned = (np.array(each.get_segments()).tolist() for each in ax.collections)
    assert (learned, best) == ([[[0, 0], [1, 1]], [[1, 1], [2, 0]]], [[[0, 0], [1, -1]], [[1, -1], [2, 0]]])
    assert network == learned + best


@pytest.mark.parametrize("length", [2, 5, 160])
def test_a_chain_is_laid_out_from_left_to_right(length, ax):
    problem = ck.Paths([(node, node + 1) for node in range(length - 1)], 0, length - 1)
    ck.plot_route(ck.FPL(ck.make_oracle(problem, outcomes=ck.Losses())), ax=ax)
    assert all(start[0] < end[0] for start, end in ax.collections[-1].get_segments())


def test_bad_arguments_are_refused_before_a_figure_opens(result):
    route, run = taught(ck.Paths(LINKS, "s", "t"), [0.5], [0]), result.runs[NAMES[0]][0]
    for draw, message in [
        (lambda: ck.plot_regret([1, 2]), "takes a Comparison"),
        (lambda: ck.plot_regret({"a": [run, ck.Run(np.ones(1), np.ones(1), 0, 0)]}), "different horizons"),
        (lambda: result.plot(bound=3), "function of the round"),
        (lambda: result.plot(bound=ck.fpl_bound), "function of the round"),
        (lambda: result.plot(bound={"mine": lambda t: None}), "returns a number"),
        (lambda: result.plot(ax=Figure()), "not a Figure"),
        (lambda: ck.plot_matching(route), "needs a Matching"),
        (lambda: ck.plot_route(result), "takes a learner"),
        (lambda: ck.plot_route(route, [0.5]), "true_means"),
        (lambda: ck.plot_route(route, positions={"s": (0, 0)}), "no entry for node 'a'"),
    ]:
        figures = pyplot.get_fignums()
        with pytest.raises(ck.InputError, match=message):
            draw()
        assert pyplot.get_fignums() == figures


def test_control_characters_in_names_leave_an_svg_readable():
    names = ["bell\x07", "tab\there\ufffe"]
    oracle = ck.make_oracle(ck.Matching(names, ["a\x00", "b\x1b"]), outcomes=ck.Rewards())
    learner = ck.CombUCB(oracle, seed=0)
    run = ck.simulate(learner, ck.Bernoulli([0.1, 0.5, 0.6, 0.2]), 10, seed=0)
    figure, picture = Figure(), io.BytesIO()
    left, right = figure.subplots(1, 2)
    ck.plot_regret(dict.fromkeys(names, run), ax=left)
    ck.plot_matching(learner, ax=right)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture, format="svg")
    texts = [each.strip() for each in ElementTree.fromstring(picture.getvalue()).itertext()]
    assert texts.count("bell\ufffd") == texts.count("tab here\ufffd") == 2
