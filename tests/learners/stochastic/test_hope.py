"""A hopeful guess: what it depends on, and what it must not."""

from functools import cache as once

import numpy as np
import pytest

import cpmkit as ck
from cpmkit.beliefs.tables import COUNT, GREATEST, LEAST, MEAN, NOISE, SD, TABLE_ROWS, TALLY_ROWS, USUAL_NOISE
from cpmkit.learners.stochastic.exploring import ENTANGLED, PLENTIFUL, Hope, Outlook, TripCounts
from cpmkit.learners.stochastic.hope_kernel import gittins, hopeful

STEADY = Outlook(
    sign=-1,
    strict=True,
    to_come=200,
    steady=1,
    lucky=0,
    threshold=0,
    newcomer=1,
    jitter=0,
    curiosity=0,
    least_noise=1,
    mercy=1,
)
MEANS, SDS = np.array([3.0, 4.0, 5.0]), np.array([0.3, 0.5, 0.7])


@once
def cache_rows():
    """The kernel checks no bounds, so its cache must be as tall as an explorer's."""
    return len(explorer(informed(1))._cache)


def guess(*, means=MEANS, sd=SDS, noise=2.0, usual=2.0, seen=5, extremes=(0, 9), best=50, awaited=0, seed=0, **outlook):
    size = len(means)
    table, tally = np.zeros((TABLE_ROWS, size)), np.zeros((TALLY_ROWS, size))
    table[MEAN], table[SD], table[NOISE], table[USUAL_NOISE] = means, sd, noise, usual
    tally[COUNT], (tally[LEAST], tally[GREATEST]) = seen, extremes
    awaited, best, cache = np.zeros(size) + awaited, np.zeros(size) + best, np.full((cache_rows(), size), -1.0)
    outlook, guesses = np.array(STEADY._replace(**outlook), float), np.empty(size)
    hopeful(table, tally, np.zeros(size), awaited, best, cache, outlook, seed, 1.0, guesses)
    return guesses


def test_the_bonus_is_the_index_for_the_share_of_the_variance_that_one_value_removes():
    removed = 1 - 1 / (1 / SDS**2 + 1 / 2.0) / SDS**2
    assert guess() == pytest.approx(MEANS + SDS * [gittins(200 * each) for each in removed])


def test_awaited_values_count_as_if_they_had_come():
    awaited = np.array([1, 3, 8])
    assert guess(awaited=awaited) == pytest.approx(guess(sd=(SDS**-2 + awaited / 2.0) ** -0.5))


@pytest.mark.parametrize("noise", [0.5, 2.0, 300.0])
@pytest.mark.parametrize("curiosity", [0, 5])
def test_losses_in_other_units_get_the_same_hope_as_rewards(noise, curiosity):
    common = {"lucky": 0.3, "jitter": 0.1, "curiosity": curiosity, "seen": [5, 0, 2], "awaited": [0, 1, 2]}
    rewards = guess(noise=noise, extremes=(1, 5.5), best=6, **common)
    losses = guess(
        means=70 - 8 * MEANS, sd=8 * SDS, noise=64 * noise, usual=128, extremes=(26, 62), best=22, sign=1, **common
    )
    assert losses == pytest.approx(70 - 8 * rewards)


def test_jams_give_little_hope_beyond_the_best_value_seen():
    jammed = {"sd": 30 * SDS, "noise": 2e6, "to_come": 1e6}
    near, far = guess(extremes=(-1e4, MEANS + 1), **jammed), guess(extremes=(-1e4, 1e8), best=1e9, **jammed)
    assert near - MEANS == pytest.approx(np.ones(3), abs=0.15)
    assert (near > MEANS + 1).all()
    assert far == pytest.approx(guess(usual=2e6, best=1e9, **jammed), rel=1e-4)


def test_curiosity_hopes_for_the_best_from_untried_elements_at_the_stated_rate():
    guesses = np.array([guess(seen=[5, 5, 0], curiosity=0.6, seed=seed) for seed in range(1000)])
    curious = guesses[:, 2] > guess()[2] + 1e-9
    assert curious.mean() == pytest.approx(0.6 / 2, abs=0.05)
    assert guesses[curious, 2] == pytest.approx(50, abs=1e-4)
    assert (guesses[:, :2] == guess()[:2]).all()


def test_hope_stops_at_the_end_of_a_range_unless_a_mean_has_passed_it():
    assert guess(best=5.1, strict=False) == pytest.approx(np.minimum(guess(), 5.1), abs=1e-5)
    assert guess(best=4.1, strict=True) == pytest.approx(np.minimum(guess(), 4.1), abs=1e-5)
    assert guess(best=4.1, strict=False) == pytest.approx(guess())


def test_luck_is_standard_normal_and_adds_to_the_bonus_only_above_its_threshold():
    many = {"means": np.zeros(4000), "sd": 0.5}
    luck = guess(steady=0, jitter=2, **many)
    assert (luck.mean(), luck.std()) == pytest.approx((0, 1), abs=0.05)
    lucky = guess(steady=0.2, lucky=0.3, threshold=0.5, **many)
    assert lucky == pytest.approx(guess(**many) * (0.2 + 0.3 * np.maximum(luck - 0.5, 0)))


def informed(values_each, **options):
    oracle = ck.make_oracle(ck.TopK(5, 2), outcomes=ck.Rewards(0, 9, out_of_range="accept"))
    learner, elements = ck.Thompson(oracle, **options), np.arange(4 * values_each) % 4
    learner.observe(elements[:, None].tolist(), np.random.default_rng(0).normal(3 + elements / 2, 1))
    learner.belief.prepare()
    return learner.belief


def explorer(belief, horizon=None, trips=None):
    return Hope(belief, -1, False, 1.0, horizon, PLENTIFUL, trips or TripCounts(), sticky=False)


def hoped(hope, belief, now, seed=0):
    return hope.guess(belief, belief.running, np.random.default_rng(seed), now, np.zeros(5), None, 1.0)


@pytest.mark.parametrize("horizon", [None, 200])
def test_an_explorer_that_was_just_loaded_guesses_like_one_that_has_run(horizon):
    belief = informed(5)
    veteran = explorer(belief, horizon)
    for now in range(3, 300):
        assert np.array_equal(hoped(veteran, belief, now), hoped(explorer(belief, horizon), belief, now))


def test_only_a_half_life_that_is_short_lessens_hope():
    brief, lasting, endless = (
        hoped(explorer(belief := informed(5, half_life=each)), belief, 1) for each in (2, 1e9, None)
    )
    assert lasting == pytest.approx(endless)
    assert (brief < endless).all()


def test_doubt_starts_from_the_fit_and_grows_with_information():
    first, second, third = (explorer(belief := informed(each)).doubt(belief).widening for each in (1, 30, 1000))
    assert first == pytest.approx(1, abs=0.01)
    assert first < second < third


def test_a_stated_prior_is_doubted_no_sooner_under_totals():
    def widening(pace, **options):
        belief = informed(5, **options)
        return Hope(belief, -1, False, 1.0, None, pace, TripCounts(), sticky=False).doubt(belief).widening

    assert widening(ENTANGLED) > 2 * widening(PLENTIFUL)
    assert widening(ENTANGLED, prior=(4, 1)) == widening(PLENTIFUL, prior=(4, 1))


def test_curiosity_is_rare():
    belief = informed(5)
    hope = explorer(belief)
    assert 0 < np.mean([hoped(hope, belief, 1, seed)[4] > 8.99 for seed in range(400)]) < 0.1


def test_under_sums_a_long_run_adds_a_joint_draw():
    oracle = ck.make_oracle(ck.TopK(5, 2), feedback=ck.FullBandit(), outcomes=ck.Rewards(0, 9, out_of_range="accept"))
    learner = ck.Thompson(oracle, prior=(3, 1), noise=0.1)
    learner.observe([[0, 1], [2, 3]] * 100, np.random.default_rng(0).normal([5, 7] * 100, 0.14))
    learner.belief.prepare()
    hope = explorer(learner.belief)
    guesses = np.array([hoped(hope, learner.belief, 1, seed) for seed in range(50)])
    # Only their sum is known, so what one gains the other loses.
    assert np.corrcoef(guesses[:, 0], guesses[:, 1])[0, 1] < -0.9


def test_one_jam_is_forgiven_when_choosing_and_two_are_not():
    def chosen_after(jams):
        learner = ck.Thompson(ck.make_oracle(ck.TopK(4, 1), outcomes=ck.Losses(0, 30, out_of_range="accept")), seed=0)
        calm = np.random.default_rng(0).normal([8, 10, 10, 10], 0.5, (30, 4))
        learner.observe([[each] for each in range(4)] * 30, calm.ravel())
        learner.observe([[0]] * jams, [200] * jams)
        # The estimates count every jam.
        assert learner.recommend() != [0]
        return learner.ask().items

    assert chosen_after(1) == [0] != chosen_after(2)


def test_a_trip_that_seldom_comes_is_explored_less():
    roads, counts = ck.Paths([(0, 1), (1, 2), (0, 2), (2, 3)], 0, 3), TripCounts()
    usual, rare = roads.replace(target=2), roads.replace(source=1)
    for problem in [usual] * 96 + [rare] * 4:
        counts.count(problem)
    assert [counts.reach(each, 100) for each in (usual, rare, ck.TopK(3, 1))] == pytest.approx([0.96**0.5, 0.2, 1])


def test_a_run_is_long_only_if_it_is_long_for_the_typical_trip():
    roads, trips = ck.Paths([(node, node + 1) for node in range(9)], 0, 9), TripCounts()
    for target in list(range(1, 9)) * 10:
        trips.count(roads.replace(target=target))
    # The other 20 rounds had the usual ends.
    trips.settle(100)
    assert trips.recurrence == pytest.approx(8 * 0.1**2 + 0.2**2)
    belief = informed(100)
    varied, alike = explorer(belief, trips=trips).doubt(belief), explorer(belief).doubt(belief)
    belief.information *= trips.recurrence
    assert varied.widening == pytest.approx(explorer(belief).doubt(belief).widening)
    assert varied.widening < alike.widening / 2


def test_a_migration_remembers_how_the_trips_varied(tmp_path):
    roads = ck.Paths([(node, node + 1) for node in range(5)], 0, 5)
    with ck.Study.create(tmp_path / "trips", ck.Thompson(ck.make_oracle(roads, outcomes=ck.Losses()))) as study:
        for day in range(41):
            if day == 40:
                study.migrate(outcomes=ck.Losses(0, 2))
            decision = study.ask(problem=roads.replace(target=1 + day % 4))
            study.tell(decision, np.full(len(decision.action), 0.5))
        assert study._timeline.present.learner._trips.recurrence == pytest.approx(1 / 4)


def test_totals_are_told_apart_within_a_thousand_rounds():
    oracle, lost, at_random = ck.make_oracle(ck.Matching(6, 6), feedback=ck.FullBandit(), outcomes=ck.Rewards()), 0, 0
    for seed in range(12):
        means = np.random.default_rng(seed).uniform(0.1, 0.9, 36)
        lost += ck.simulate(ck.Thompson(oracle, seed=seed), ck.Bernoulli(means), 1000, seed=seed).regret[-1]
        at_random += 1000 * (means[oracle.argmin(-means).action].sum() - 6 * means.mean())
    # Steady hopes alone lose about a fourth.
    assert lost / at_random < 0.18


def test_a_wild_value_is_no_reason_to_try_a_bad_element():
    learner = ck.Thompson(ck.make_oracle(ck.TopK(4, 1), outcomes=ck.Losses(0, 1e4)), seed=0)
    learner.observe(
        [[each] for each in range(4)] * 3, np.random.default_rng(0).normal([3, 4, 5, 9], 0.5, (3, 4)).ravel()
    )
    learner.observe([[3]], [9999])
    for _ in range(100):
        learner.tell(decision := learner.ask(), [3.0 + decision.items[0]])
        assert decision.items != [3]
