import numpy as np
import pytest
from scipy.stats import ttest_ind

from cpmkit.core.errors import InputError
from cpmkit.evidence.sequences import final_gain, live_gain


def trial(rng, new, old, shares, size):
    controlled = rng.random(len(new)) < shares
    return rng.binomial(size, np.where(controlled, old, new)), controlled


@pytest.mark.parametrize(
    ("size", "start", "end", "old"), [(1, 0.02, 0.02, 0.1), (1, 0.1, 0.9, 0.5), (9, 0.9, 0.3, 0.6)]
)
def test_the_interval_holds_the_running_mean_gain_at_every_look(size, start, end, old):
    rng, misses = np.random.default_rng(size), 0
    new, shares = np.linspace(start, end, 400), np.repeat([0.5, 0.1], 200)
    for _ in range(40):
        payoffs, controlled = trial(rng, new, old, shares, size)
        looks = {t: live_gain(payoffs[:t], controlled[:t], shares[:t], 0, size, 0.8) for t in range(10, 401, 39)}
        misses += not all(low <= size * (new[:t].mean() - old) <= high for t, (_, low, high) in looks.items())
    assert misses <= 8


def test_a_clear_gain_is_shown_within_300_rounds():
    rng = np.random.default_rng(0)
    found = np.array([live_gain(*trial(rng, np.full(300, 0.8), 0.6, 0.2, 15), 0.2, 0, 15) for _ in range(30)])
    assert found[:, 0].mean() == pytest.approx(3, abs=0.15)
    assert found[:, 1].min() > 1
    assert np.median(found[:, 2] - found[:, 1]) < 2.2


def test_swapping_the_sides_mirrors_the_interval_and_units_do_not_matter():
    payoffs, controlled = trial(np.random.default_rng(1), np.full(200, 0.7), 0.5, 0.3, 4)
    value, low, high = live_gain(payoffs, controlled, 0.3, 0, 4)
    swapped = live_gain(10 * payoffs - 7, ~controlled, 0.7, -7, 33)
    assert swapped == pytest.approx((-10 * value, -10 * high, -10 * low))


def test_rounds_that_were_not_drawn_say_nothing():
    assert live_gain([], [], [], 0, 2) == live_gain([1, 2], [False, True], [0, 1], 0, 2) == (0, -2, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([3], [True], 0.5, 0, 1), r"payoffs\[0\] is outside"),
        (([1], [True], 1.5, 0, 1), "shares"),
        (([1], [True, False], 0.5, 0, 1), "controlled"),
        (([1], [True], 0.5, 1, 1), "low below high"),
        (([1], [True], 0.5, 0, 1, 95), "confidence"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        live_gain(*arguments)


def test_a_planned_end_gives_welchs_interval():
    rng = np.random.default_rng(0)
    payoffs, old = trial(rng, np.full(60, 0.7), 0.6, 0.3, 50)
    welch = ttest_ind(payoffs[~old], payoffs[old], equal_var=False).confidence_interval()
    assert final_gain(payoffs * 1.0, old, np.full(60, 0.3), np.ones(60), 0.95)[1:] == pytest.approx(welch)


def test_a_planned_end_holds_and_is_not_blurred_by_busy_days():
    rng, found = np.random.default_rng(0), []
    for _ in range(400):
        sizes = rng.integers(100, 300, 90)
        payoffs, old = trial(rng, np.full(90, 0.9), 0.88, 0.2, sizes)
        found.append(np.array(final_gain(payoffs * 1.0, old, np.full(90, 0.2), sizes, 0.95)[1:]) - 0.02 * sizes.mean())
    low, high = np.transpose(found)
    assert np.mean((low < 0) & (high > 0)) > 0.91
    assert np.mean(high - low) < 6
