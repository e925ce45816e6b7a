"""Different routes to the same knowledge give the same belief: other units, other labels, one value at a time."""

import numpy as np
import pytest

import cpmkit as ck
from cpmkit.beliefs import identified
from cpmkit.beliefs.forecasts import Forecasts
from cpmkit.core.feedback.views import Rows

FEATURES = np.random.default_rng(7).normal(size=(6, 2))
SD_BEFORE, NOISES = np.linspace(0.5, 1.5, 6), np.linspace(1.4, 0.6, 6)
FEEDBACKS = [ck.SemiBandit(), ck.FullBandit()]


def thompson(labels=6, feedback=None, low=0, high=3, size=2, **options):
    outcomes = ck.Rewards(low, high, out_of_range="accept")
    return ck.Thompson(ck.make_oracle(ck.TopK(labels, size), feedback=feedback, outcomes=outcomes), seed=0, **options)


def textbook(rows, values, weights=1.0):
    """Condition a prior with mean 1 on sums of outcomes whose noise is NOISES."""
    rows, before = np.array(rows), np.diag(SD_BEFORE**2)
    gain = before @ rows.T @ np.linalg.inv(rows @ before @ rows.T + np.diag(rows @ NOISES**2 / weights))
    return 1 + gain @ (values - rows.sum(axis=1)), before - gain @ rows @ before


def indicators(probes):
    return np.array([np.isin(range(6), probe) for probe in probes], dtype=float)


def rough_log(sizes):
    """Element 5 is never seen, element 0 lies far from the rest, and element 1 jams once."""
    rng, means = np.random.default_rng(0), np.array([2.9, 0.5, 0.6, 0.4, 0.7])
    probes = [rng.choice(5, sizes[turn % len(sizes)], replace=False).tolist() for turn in range(60)]
    values = [rng.normal(means[probe], 0.1).sum() for probe in probes]
    return [*probes, [1]], np.array([*values, 2.0])


def flat(estimate):
    return np.append(estimate.mean, estimate.sd)


def reported(learner):
    """Everything that is in the outcomes' units."""
    table = learner.belief.given().table
    figures = [table["mean"], table["lasting"] ** 0.5, table["noise"] ** 0.5, flat(learner.expected())]
    for items in ([0, 1], [2, 5]):
        prediction = learner.predict(items)
        figures.append([prediction.mean, prediction.sd])
    return np.concatenate([*figures, flat(learner.estimate())])


@pytest.mark.parametrize("feedback", FEEDBACKS, ids=repr)
@pytest.mark.parametrize("sizes", [[1], [2], [1, 2, 3]], ids=str)
@pytest.mark.parametrize("given", ["nothing", "ranges", "prior", "noise", "features", "groups"])
def test_other_units_rescale_every_figure(given, sizes, feedback):
    def figures(unit):
        options = {
            "nothing": {},
            "ranges": {"low": -unit * NOISES},
            "prior": {"prior": (0.5 * unit, 0.1 * unit * SD_BEFORE)},
            "noise": {"noise": 0.2 * unit * NOISES},
            "features": {"features": FEATURES / unit + 1 / unit},
            "groups": {"groups": [{"first": [0, 1, 5], "second": [2, 3, 4]}]},
        }
        learner, (probes, values) = thompson(feedback=feedback, high=3 * unit, **options[given]), rough_log(sizes)
        learner.observe(probes, unit * values)
        return reported(learner) / unit

    assert figures(64.0) == pytest.approx(figures(1.0), rel=1e-5, nan_ok=True)


@pytest.mark.parametrize("feedback", FEEDBACKS, ids=repr)
@pytest.mark.parametrize("features", [None, FEATURES], ids=["plain", "features"])
def test_a_problem_in_another_order_inherits_the_same_belief(feedback, features):
    order = np.array([3, 5, 0, 2, 1, 4])
    old = thompson(6, feedback, features=features)
    new = thompson(order.tolist(), feedback, features=None if features is None else features[order])
    old.observe(*rough_log([1, 2, 3]))
    if features is not None:
        old.observe([[0], [1, 4]], [2.0, 0.3], features=features + 1)
    new._inherit(old, order)
    assert new.belief.exposure == pytest.approx(old.belief.exposure[order])
    assert flat(new.expected()) == pytest.approx(flat(old.expected())[[*order, *order + 6]])


def test_a_wider_range_changes_nothing_that_was_measured():
    old, new = thompson(high=3), thompson(high=30)
    probes, values = rough_log([2, 3])
    old.observe(probes[:-1] * 3, np.tile(values[:-1], 3))
    new._inherit(old, np.arange(6))
    assert flat(new.estimate()) == pytest.approx(flat(old.estimate()), rel=1e-4, nan_ok=True)


def test_the_features_units_and_origin_change_nothing():
    def expected(features):
        learner = thompson(features=features)
        learner.observe(*rough_log([1, 2]))
        return flat(learner.expected())

    assert expected(FEATURES * [0.01, 30] + [2, -500]) == pytest.approx(expected(FEATURES), rel=1e-5)


def test_what_stays_keeps_its_mean_when_an_element_with_features_leaves():
    old, new = (
        thompson(features=FEATURES, prior=(0, 1), noise=0.1),
        thompson(5, features=FEATURES[1:], prior=(0, 1), noise=0.1),
    )
    probes = [[each, (each + step) % 6] for each in range(6) for step in (1, 2)] * 3
    old.observe(probes, indicators(probes) @ (2 + FEATURES @ [0.4, -0.3]))
    new._inherit(old, np.arange(1, 6))
    assert new.belief.mean() == pytest.approx(old.belief.mean()[1:], abs=0.02)


def test_weights_keep_what_a_departed_element_told_of_them():
    def among(labels):
        return thompson(labels, features=FEATURES[labels], prior=(0, 1), noise=NOISES[labels], tuning="paper")

    old, new = among([*range(6)]), among([1, 2, 3, 4, 5])
    old.observe(*rough_log([1, 2]))
    new._inherit(old, np.arange(1, 6))
    assert flat(new.expected()) == pytest.approx(np.delete(flat(old.expected()), [0, 6]))


@pytest.mark.parametrize("feedback", FEEDBACKS, ids=repr)
def test_aged_averages_count_by_their_age_and_number(feedback):
    rng, learner = (
        np.random.default_rng(0),
        thompson(6, feedback, prior=(1, SD_BEFORE), noise=NOISES, tuning="paper", half_life=4),
    )
    probes, values, ages, counts = [[0], [1, 2], [3, 4, 5], [2]], [1.0, 2.5, 2.0, 0.5], [1, 2, 3, 4], [2, 3, 4, 5]
    learner.observe(probes, values, ages=ages, counts=counts)
    rows, decisions = [*indicators(probes)], [learner.ask() for _ in range(6)]
    ages = [age + 6 for age in ages]
    for decision in decisions:
        size = decision.view.size
        learner.tell(decision, told := rng.random(size), counts=(number := rng.integers(2, 5, size)))
        rows, values, counts = [*rows, *decision.matrix.toarray()], [*values, *told], [*counts, *number]
        ages += [6 - decision.id] * size
    weights = 0.5 ** (np.array(ages) / 4)
    mean, covariance = textbook(rows, values, weights * counts)
    assert learner.belief.mean() == pytest.approx(mean, rel=1e-4)
    assert learner.belief.given().covariance(NOISES) == pytest.approx(covariance @ NOISES, rel=1e-3)


def test_between_fits_sums_and_single_values_count_in_full():
    learner = thompson(6, ck.FullBandit(), prior=(1, SD_BEFORE), noise=NOISES, tuning="paper")
    probes, values = rough_log([1, 2, 3])
    learner.observe(probes, values)
    belief, singles = learner.belief, thompson().oracle.view(np.array([2, 5]))
    belief.prepare()
    belief.absorb(singles, np.array([2.0, 0.1]), counts=np.array([3.0, 2.0]))
    belief.absorb(learner.oracle.view(np.array([0, 5])), np.array([1.5]), counts=np.array([4.0]))
    assert not belief.prepare()
    rows = indicators([*probes, [2], [5], [0, 5]])
    mean, covariance = textbook(rows, [*values, 2.0, 0.1, 1.5], np.append(np.ones(len(probes)), [3, 2, 4]))
    assert belief.running().mean == pytest.approx(mean, rel=1e-4)
    assert belief.running().covariance(NOISES) == pytest.approx(covariance @ NOISES, rel=1e-3)


def test_a_fit_hands_each_element_what_the_sums_say_of_it():
    learner = thompson(prior=(1, SD_BEFORE), noise=NOISES, tuning="paper")
    probes, values = [[0, 1], [1, 2], [3, 4], [0, 4]], [3.0, 1.0, 2.5, 0.5]
    learner.observe(probes, values)
    learner.belief.prepare()
    running, (mean, covariance) = learner.belief.running(), textbook(indicators(probes), values)
    assert running.mean == pytest.approx(mean)
    assert running.sd() ** 2 == pytest.approx(np.diag(covariance))


def test_before_any_data_every_element_is_expected_in_the_middle_of_its_range():
    assert thompson(low=10, high=30).belief.mean() == pytest.approx(np.full(6, 20))
    assert thompson(low=NOISES, high=5 + SD_BEFORE).belief.mean() == pytest.approx((NOISES + 5 + SD_BEFORE) / 2)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_tally_holds_the_weighted_moments(sign):
    rng, learner = np.random.default_rng(0), thompson(half_life=5)
    values, ages, counts = sign * rng.uniform(1, 2, 9), rng.integers(0, 9, 9), rng.integers(1, 5, 9)
    learner.observe([[2]] * 9, values, ages=ages, counts=counts)
    learner.belief.advance(5)
    weights = 0.5 ** (1 + ages / 5)
    average = np.average(values, weights=weights * counts)
    squares = weights * counts @ (values - average) ** 2
    moments = [weights @ counts, weights.sum(), average, squares]
    assert learner.belief.tally[2].tolist() == pytest.approx(moments)


@pytest.mark.parametrize("sizes", [[1], [1, 2]], ids=str)
def test_ranges_that_are_moved_one_by_one_move_the_means_alike(sizes):
    def expected(origin):
        learner, (probes, values) = thompson(low=origin, high=origin + 3), rough_log(sizes)
        learner.observe(probes, values + indicators(probes) @ origin)
        return flat(learner.expected()) - np.append(origin, np.zeros(6))

    assert expected(-40 * NOISES) == pytest.approx(expected(25 * NOISES), rel=1e-6)


def test_a_row_with_any_coefficients_counts_before_the_next_fit():
    learner, row = thompson(prior=(1, SD_BEFORE), noise=NOISES, tuning="paper"), np.array([2, 0, -0.5, 0, 3, 0])
    belief = learner.belief
    belief.prepare()
    belief.absorb(Rows(row[row != 0], np.flatnonzero(row), np.array([0, 3])), np.array([7.0]))
    gain = SD_BEFORE**2 * row / (row**2 @ (SD_BEFORE**2 + NOISES**2))
    assert belief.given().mean == pytest.approx(1 + gain * (7 - row.sum()))
    assert belief.given().sd() ** 2 == pytest.approx(SD_BEFORE**2 * (1 - gain * row))


def test_a_grouping_that_says_nothing_changes_nothing():
    def expected(groups):
        learner = thompson(groups=groups)
        learner.observe(*rough_log([1, 2]))
        return flat(learner.expected())

    assert expected([{"all": range(6)}, {each: [each] for each in range(6)}]) == pytest.approx(expected(None))


@pytest.mark.parametrize("most_factored", [0, 100])
def test_a_sum_is_measured_if_the_rows_span_it(most_factored, monkeypatch):
    monkeypatch.setattr(identified, "_MOST_FACTORED", most_factored)
    learner, probes = thompson(), [[0, 1], [1, 2], [2, 3], [4], [3, 4, 5]]
    learner.observe(probes, np.ones(5))
    for number in range(1, 64):
        function = number >> np.arange(6) & 1
        spanned = np.linalg.matrix_rank(np.vstack([indicators(probes), function])) == 5
        assert Forecasts(learner.belief).measured(1.0 * function) == spanned


def test_what_a_departed_element_leaves_behind_does_not_depend_on_the_units():
    def expected(unit):
        old, new, (probes, values) = thompson(high=3 * unit), thompson(5, high=3 * unit), rough_log([2, 3])
        old.observe(probes, unit * values)
        new._inherit(old, np.arange(1, 6))
        return flat(new.expected()) / unit

    assert expected(64.0) == pytest.approx(expected(1.0))


def test_one_value_each_is_summarised_by_the_sample_mean_and_variance():
    learner, values = thompson(low=0, high=10), [1.0, 2.5, 3.0, 6.0, 4.0]
    learner.observe([[each] for each in range(5)], values)
    data = learner.belief.posterior.parameters
    assert (10 * data.centre, 100 * data.variance) == pytest.approx((np.mean(values), np.var(values, ddof=1)))


@pytest.mark.parametrize("feedback", FEEDBACKS, ids=repr)
def test_elements_that_leave_one_after_another_are_integrated_out(feedback):
    def among(labels):
        return thompson(labels, feedback, prior=(1, SD_BEFORE[labels]), noise=NOISES[labels], tuning="paper")

    (probes, values), first, second, third = (
        rough_log([2, 3]),
        among([*range(6)]),
        among([1, 2, 3, 4]),
        among([4, 2, 1]),
    )
    first.observe(probes[:-1], values[:-1])
    second._inherit(first, np.array([1, 2, 3, 4]))
    third._inherit(second, np.array([3, 1, 0]))
    mean, covariance = textbook(indicators(probes[:-1]), values[:-1])
    assert third.expected().mean == pytest.approx(mean[[4, 2, 1]])
    assert third.expected().sd ** 2 == pytest.approx(np.diag(covariance)[[4, 2, 1]])
