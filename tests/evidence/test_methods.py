"""Each method against its formula, and the intervals where simpler ones fail."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpmkit as ck
from cpmkit.evidence import periods, question, weighting
from cpmkit.evidence.evaluation import METHODS

SEEDS = st.integers(0, 10_000)
WEIGHING = ["inverse", "self_normalised", "doubly_robust"]
# Now and then, plain noise looks like a moving level.
STILL = mock.patch.object(periods, "STILLNESS", np.inf)


def top(dim, size, outcomes=None):
    return ck.make_oracle(ck.TopK(dim, size), outcomes=outcomes or ck.Rewards())


def independent(seed, outcomes=None, stretch=lambda values: values):
    """Each of 5 elements is seen with a chance of its own in each round."""
    rng, log = np.random.default_rng(seed), ck.Log(top(5, 2, outcomes))
    chances = rng.uniform(0.3, 0.9, (60, 5))
    seen, values = rng.random((60, 5)) < chances, rng.beta(1 + np.arange(5), 3, (60, 5))
    for row in range(60):
        log.add(np.flatnonzero(seen[row])[:, None], stretch(values[row, seen[row]]), chances=chances[row])
    return log, seen / chances, values


def held(results, truth):
    return np.mean([each.low <= truth <= each.high for each in results])


@STILL
@given(SEEDS)
def test_single_values_follow_the_formulas(seed):
    log, weights, values = independent(seed)
    expected = {
        "inverse": (weights * values).mean(axis=0),
        "self_normalised": np.average(values, weights=weights, axis=0),
        "model": np.average(values, weights=weights > 0, axis=0),
        "pseudo_inverse": np.average(values, weights=weights > 0, axis=0),
    }
    for method, means in expected.items():
        assert ck.evaluate(log, [1, 3], method=method).value == pytest.approx(means[1] + means[3])
        assert ck.evaluate(log, [1, 3], against=[0, 1], method=method).value == pytest.approx(means[3] - means[0])


def test_doubly_robust_with_forecasts_of_zero_is_inverse_weighting(monkeypatch):
    log = independent(0)[0]
    assert ck.evaluate(log, [1, 3]).value != pytest.approx(ck.evaluate(log, [1, 3], method="inverse").value)
    monkeypatch.setattr(weighting, "cross_fitted", lambda question: lambda uses: 0 * uses.amounts)
    assert ck.evaluate(log, [1, 3]).value == pytest.approx(ck.evaluate(log, [1, 3], method="inverse").value)


@pytest.mark.parametrize("method", METHODS)
def test_batches_change_nothing(method, monkeypatch):
    log = independent(2)[0]
    whole = ck.evaluate(log, [1, 3], against=[0, 2], method=method)
    monkeypatch.setattr(question, "_USES_AT_ONCE", 9)
    parts = ck.evaluate(log, [1, 3], against=[0, 2], method=method)
    assert (parts.value, parts.low, parts.high) == pytest.approx((whole.value, whole.low, whole.high))


@pytest.mark.parametrize("method", METHODS)
def test_the_logging_team_is_worth_its_mean_total_with_about_the_usual_interval(method):
    rng, log = np.random.default_rng(0), ck.Log(top(3, 2))
    # A shared shock, which an interval over elements would miss.
    values = rng.uniform(0, 0.8, (400, 1)) + rng.uniform(0, 0.2, (400, 2))
    for row in values:
        log.add([[0], [1]], row, chances=[1, 1, 0])
    found, totals = ck.evaluate(log, [0, 1], method=method), values.sum(axis=1)
    assert found.value == pytest.approx(totals.mean())
    assert 1 <= (found.high - found.low) / (2 * 1.96 * totals.std() / 20) < 1.15
    assert found.effective_size == pytest.approx(400)


@pytest.mark.parametrize("method", ["self_normalised", "doubly_robust", "pseudo_inverse", "model"])
def test_units_and_sense_do_not_change_a_gain(method):
    plain = ck.evaluate(independent(1)[0], [3, 4], against=[0, 1], method=method)
    log = independent(1, ck.Losses(500, 1500), lambda values: 1500 - 1000 * values)[0]
    turned = ck.evaluate(log, [3, 4], against=[0, 1], method=method)
    assert plain.low > 0
    assert [turned.value, turned.low, turned.high] == pytest.approx(
        1000 * np.array([plain.value, plain.low, plain.high])
    )


@STILL
@given(SEEDS)
def test_totals_follow_the_pseudo_inverse_of_the_logged_actions(seed):
    rng, problem = np.random.default_rng(seed), ck.Matching(3, 3)
    log, actions = ck.Log(ck.make_oracle(problem, outcomes=ck.Rewards())), np.zeros((80, 9))
    totals = rng.uniform(0, 3, 80)
    for row, total in zip(actions, totals, strict=True):
        row[3 * np.arange(3) + rng.permutation(3)] = 1
        log.add([problem.labels.take(np.flatnonzero(row))], [total])
    weights = actions[0] @ np.linalg.pinv(actions.T @ actions / 80, 1e-10) @ actions.T
    found = ck.evaluate(log, problem.labels.take(np.flatnonzero(actions[0])))
    assert (found.method, found.unsupported) == ("pseudo_inverse", [])
    assert found.value == pytest.approx(np.mean(weights * totals))
    assert found.effective_size == pytest.approx(80 / np.mean(weights**2))
    assert "matrix from the logged actions" in str(found)


def test_totals_that_cannot_tell_elements_apart_allow_for_every_split():
    log = ck.Log(top(4, 2))
    for _ in range(200):
        log.add([[0, 1], [2, 3]], [1, 1])
    found = ck.evaluate(log, [0, 2])
    assert (found.low, found.high, found.unsupported) == (0, 2, [0, 2])
    assert ck.evaluate(log, [0, 1]).low > 0.95


def two_teams(values, second, total=False):
    log = ck.Log(top(4, 2))
    for row, team in zip(values, np.where(second[:, None], [0, 1], [2, 3]), strict=True):
        log.add(*(([team], [row[team].sum()]) if total else (team[:, None], row[team])))
    return ck.evaluate(log, [0, 1], against=[2, 3])


@pytest.mark.parametrize("total", [False, True])
def test_a_trend_is_not_credited_to_the_team_that_came_later(total):
    rng, days = np.random.default_rng(0), np.arange(200)
    values = np.linspace(0.3, 0.7, 200)[:, None] + rng.uniform(-0.1, 0.1, (200, 4))
    found = two_teams(values, rng.random(200) < days / 200, total)
    # The plain averages differ by 0.27.
    assert -0.1 < found.low < 0 < found.high < 0.1
    assert not found.confounded
    found = two_teams(values, days >= 100, total)
    assert -0.3 < found.low < 0 < found.high < 0.3
    assert found.confounded


def test_a_step_at_the_handover_gives_no_plain_verdict():
    days = np.arange(120)
    values = 0.3 + 0.3 * (days >= 60)[:, None] + np.random.default_rng(0).uniform(-0.1, 0.1, (120, 4))
    verdict = str(two_teams(values, days >= 60)).splitlines()[0]
    assert verdict.startswith("The policy did better")
    assert "cannot tell the plan from its period" in verdict


@pytest.mark.parametrize("method", METHODS)
def test_room_is_kept_for_jams_that_the_log_missed(method):
    """One value in 100 at the end of the range would add 0.9, and a third of such logs show none."""
    log = ck.Log(top(2, 1, ck.Losses(0, 100)))
    for value in np.random.default_rng(0).uniform(9, 11, 100):
        log.add([[0]], [value], chances=[1, 0])
    found = ck.evaluate(log, [0], method=method)
    assert 9.4 < found.low < 10 < 10.9 < found.high < 14
    assert "tighter range" in str(found)


def test_counts_weigh_values_and_narrow_the_interval():
    log, once = ck.Log(top(2, 1)), ck.Log(top(2, 1))
    for value, count in [(0.5, 300), (0.6, 100)] * 15 + [(1, 1)]:
        log.add([[0]], [value], counts=count)
        once.add([[0]], [value])
    found, plain = ck.evaluate(log, [0]), ck.evaluate(once, [0])
    assert found.value == pytest.approx((15 * 210 + 1) / 6001)
    assert found.high - found.low < (plain.high - plain.low) / 2


@pytest.mark.parametrize("tables", [True, False])
def test_intervals_hold_where_rare_heavy_weights_carry_the_rewards(tables):
    """Weights of 25 come with chance 0.02, and only then is there a reward. A normal interval holds a third of runs."""
    rng, oracle, results, normal = np.random.default_rng(0), top(2, 1), {method: [] for method in WEIGHING}, []
    for _ in range(40):
        log, rare, rewards = ck.Log(oracle), rng.random(200) < 0.02, rng.random(200) < 0.1
        for element, reward in zip(rare.tolist(), (rewards & rare).tolist(), strict=True):
            chances = {0: 0.98, 1: 0.02} if tables else {int(element): 0.02 if element else 0.98}
            log.add([[int(element)]], [reward], chances=chances)
        terms = 25 * rare * rewards
        normal.append(abs(terms.mean() - 0.05) <= 1.96 * terms.std() / np.sqrt(200))
        for method, found in results.items():
            found.append(ck.evaluate(log, {0: 0.5, 1: 0.5}, method=method))
    assert np.mean(normal) < 0.5
    assert min(held(found, 0.05) for found in results.values()) >= 0.95


@pytest.mark.parametrize("tables", [True, False])
def test_chances_correct_for_what_went_unrecorded(tables):
    """The element is nearly always shown on its bad days, and seldom on its good ones."""
    rng, oracle, results = np.random.default_rng(1), top(2, 1), []
    for _ in range(40):
        log = ck.Log(oracle)
        for good in rng.random(150) < 0.5:
            chances = [0.02, 0.98] if good else [0.9, 0.1]
            shown = int(rng.random() >= chances[0])
            value = (0.85 if good else 0.05) + 0.1 * rng.random()
            log.add([[shown]], [value], chances=chances if tables else {shown: chances[shown]})
        results.append(ck.evaluate(log, [0]))
    assert held(results, 0.5) >= 0.925
    assert ck.evaluate(log, [0], method="model").high < 0.5


@pytest.mark.parametrize("method", WEIGHING)
def test_rounds_with_no_chance_count_as_unknown(method):
    log = ck.Log(top(2, 1))
    for day in range(400):
        log.add([[day % 2]], [0.2], chances=[1 - day % 2, day % 2], context=[day % 2])
    found = ck.evaluate(log, [0], method=method)
    assert found.unsupported == [0]
    # The truth may be anything from 0.1 to 0.6, and the share of such rounds has a standard error of 0.025.
    assert 0.05 < found.low <= 0.1 < 0.6 <= found.high < 0.65


def test_values_that_never_came_lower_the_chances():
    log = ck.Log(top(2, 1))
    for day in range(100):
        log.add([[0]], [0.8 if day % 4 else None], chances=[1, 0])
    found = ck.evaluate(log, [0], method="inverse")
    assert found.value == pytest.approx(0.8)
    assert "never came" in str(found)


@pytest.mark.parametrize("total", [False, True])
@pytest.mark.parametrize("named", [False, True])
def test_the_model_allows_for_choices_that_followed_the_context(total, named):
    rng, log = np.random.default_rng(2), ck.Log(top(3, 2))
    for hot in rng.integers(2, size=1500).tolist():
        action = rng.permutation(3)[:2] if rng.random() < 0.3 else np.array([hot, 2])
        values = np.array([0.8 - 0.6 * hot, 0.2 + 0.6 * hot, 0.5])[action] + rng.uniform(-0.2, 0.2, 2)
        context = {"sky": "ab"[hot], "idle": 7} if named else [1000 + hot, rng.normal()]
        log.add(*(([action], [values.sum()]) if total else (action[:, None], values)), context=context)
    fixed = ck.evaluate(log, [0, 2])
    follows = ck.evaluate(log, lambda context: [int(context["sky"] == "b" if named else context[0] > 1000), 2])
    assert fixed.method == "model"
    assert 0.94 < fixed.low < 1 < fixed.high < 1.06
    assert 1.27 < follows.low < 1.3 < follows.high < 1.33


def test_the_pseudo_inverse_weighs_each_rounds_own_choice():
    rng, log = np.random.default_rng(3), ck.Log(top(3, 2))
    for x in rng.uniform(-1, 1, 2000):
        action, far = rng.permutation(3)[:2], abs(x) > 0.5
        log.add([action], [np.array([far, 1 - far, 0.5])[action].sum()], context=[x])
    found = ck.evaluate(log, lambda context: [0 if abs(context[0]) > 0.5 else 1, 2], method="pseudo_inverse")
    assert 1.4 < found.low < 1.5 < found.high < 1.6


def test_an_element_that_was_never_seen_in_a_category_is_named():
    log = ck.Log(top(2, 1))
    for day in range(200):
        log.add([[day % 2]], [0.5 + 0.01 * (day % 3)], context={"sky": "ab"[day % 2]})
    found = ck.evaluate(log, [0])
    assert found.unsupported == [0]
    assert found.low < 0.26 < 0.75 < found.high
    assert ck.evaluate(log, lambda context: ["ab".index(context["sky"])]).unsupported == []


def test_the_open_bandit_figures(data):
    frame = pd.read_csv(data / "clicks" / "obd_bts.csv.gz")
    columns, uniform = {"values": "click", "chances": "propensity_score"}, dict.fromkeys(range(80), 1 / 80)
    found = ck.evaluate(ck.Log.from_frame(top(80, 1), frame, probes="item_id", **columns), uniform, method="inverse")
    assert found.value == pytest.approx(0.002360, abs=5e-7)
    assert round(found.effective_size) == 340
    assert found.low < pd.read_csv(data / "clicks" / "obd_random.csv.gz")["click"].mean() < found.high
    # The pooled figure normalises over all items at once, as if they were one.
    pooled = ck.evaluate(ck.Log.from_frame(top(2, 1), frame.assign(probe=0), **columns), [0], method="self_normalised")
    assert pooled.value == pytest.approx(0.002334, abs=5e-7)


@STILL
@pytest.mark.parametrize("total", [False, True])
@given(SEEDS)
def test_with_contexts_the_model_is_a_ridge_on_the_responses_alone(total, seed):
    rng, log = np.random.default_rng(seed), ck.Log(top(3, 2))
    contexts, rows, values = rng.uniform(5, 9, (60, 2)), [], []
    scaled = np.column_stack([np.ones(60), (contexts - contexts.mean(axis=0)) / contexts.std(axis=0)])
    for day, (context, features) in enumerate(zip(contexts, scaled, strict=True)):
        action, outcomes = np.delete(np.arange(3), day % 3), rng.random(2)
        probes, seen = ([action], [outcomes.sum()]) if total else (action[:, None], outcomes)
        log.add(probes, seen, context=context)
        # A sum of two has twice the noise.
        rows += [np.kron(np.eye(3)[probe].sum(axis=0), features) / len(probe) ** 0.5 for probe in probes]
        values += [value / len(probe) ** 0.5 for probe, value in zip(probes, seen, strict=True)]
    rows, penalty = np.array(rows), np.diag(np.tile([0.0, 1, 1], 3))
    hot, inverse = contexts[:, 0] > 7, np.linalg.inv(rows.T @ rows + penalty)
    wanted, coefficients = np.ravel([~hot @ scaled, hot @ scaled, scaled.sum(axis=0)]) / 60, inverse @ rows.T @ values
    # The weighted residuals take back most of what the penalty has shrunk.
    expected = wanted @ (coefficients + inverse @ rows.T @ (values - rows @ coefficients))
    assert ck.evaluate(log, lambda context: [int(context[0] > 7), 2]).value == pytest.approx(expected)


def test_no_category_is_pooled_however_many_there_are():
    """Only in the last of 520 shops is the element never seen."""
    log = ck.Log(top(2, 1))
    for day in range(1040):
        log.add([[int(day % 520 == 519)]], [0.5 + 0.01 * (day % 3)], context={"shop": f"s{day % 520}"})
    assert ck.evaluate(log, [0]).unsupported == [0]
    assert ck.evaluate(log, lambda context: [int(context["shop"] == "s519")]).unsupported == []


@pytest.mark.parametrize("wild", [999, 1e6])
def test_one_wild_context_changes_little(wild):
    def found(first):
        rng, log = np.random.default_rng(0), ck.Log(top(4, 2))
        for day in range(300):
            action = rng.permutation(4)[:2]
            log.add(action[:, None], 0.2 * action + rng.uniform(0, 0.2, 2), context=[rng.random() + first * (day == 0)])
        return ck.evaluate(log, [2, 3])

    assert (found(wild).low, found(wild).high) == pytest.approx((found(0).low, found(0).high), abs=0.02)


@pytest.mark.parametrize("count", [1e6, 1e12])
def test_totals_that_average_many_outcomes_lose_no_digits(count):
    rng, problem, means = np.random.default_rng(0), ck.Matching(3, 3), np.linspace(0.1, 0.9, 9) ** 2
    log = ck.Log(ck.make_oracle(problem, outcomes=ck.Rewards()))
    for _ in range(300):
        action = 3 * np.arange(3) + rng.permutation(3)
        log.add([problem.labels.take(action)], [means[action].sum() + rng.normal() / count**0.5], counts=count)
    found = ck.evaluate(log, problem.labels.take(action), confidence=0.999)
    assert found.low <= means[action].sum() <= found.high < found.low + 2 / count**0.5
