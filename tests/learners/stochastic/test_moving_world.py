"""What the default learner does, with no options, where means drift, jump or move together."""

import math

import numpy as np
import pytest

import cpmkit as ck

pytestmark = pytest.mark.parametrize("seed", range(3))


def learner_for(problem, seed, feedback=None, **options):
    outcomes = ck.Rewards(0, 1, out_of_range="accept")
    oracle = ck.make_oracle(problem, feedback=feedback or ck.SemiBandit(), outcomes=outcomes)
    return ck.auto_learner(oracle, seed=seed, **options)


def play(learner, means, seed, noise=0.05):
    """Play a round for each row of means, and return the decisions."""
    decisions = []
    for outcomes in means + np.random.default_rng(seed).normal(0, noise, means.shape):
        decisions.append(decision := learner.ask())
        learner.tell(decision, decision.view.apply(outcomes))
    return decisions


def shortfall(means, decisions):
    return sum(
        np.sort(row)[-len(each.action) :].sum() - row[each.action].sum()
        for row, each in zip(means, decisions, strict=True)
    )


def test_it_follows_drift_better_than_a_learner_that_never_forgets(seed):
    means = 0.5 + 0.25 * np.sin(2 * np.pi * (np.arange(400)[:, None] / 200 + np.arange(8) / 8))
    default, still = (
        shortfall(means, play(learner_for(ck.TopK(8, 2), seed, **options), means, seed))
        for options in ({}, {"half_life": math.inf})
    )
    assert default < 0.6 * still


def test_an_element_is_dropped_in_an_outage_and_taken_up_again_after_it(seed):
    means = np.tile([0.9, 0.7, 0.65, 0.6, 0.5], (300, 1))
    means[100:160, 0] = 0.1
    used = np.array([0 in each.items for each in play(learner_for(ck.TopK(5, 1), seed), means, seed)])
    assert used[80:100].mean() > 0.7
    assert used[100:160].sum() <= 8
    assert used[-50:].mean() > 0.8


def test_a_worker_who_falls_is_not_tried_on_every_task_in_turn(seed):
    tasks, skills = 8, np.linspace(0.85, 0.65, 12)
    skills[0] = 0.95
    problem = ck.Matching(tasks, len(skills))
    workers = np.array([worker for _, worker in problem.labels])
    means = np.tile(skills[workers] + np.random.default_rng(seed + 100).normal(0, 0.02, len(workers)), (70, 1))
    means[60:, workers == 0] -= 0.55
    works = np.array([0 in workers[each.action] for each in play(learner_for(problem, seed), means, seed)])
    assert works[40:60].mean() > 0.8
    assert works[60:].sum() <= tasks / 2


def test_an_element_is_not_credited_with_the_good_rounds_in_which_it_was_there(seed):
    rng, skills = np.random.default_rng(seed), np.array([0.6, 0.55, 0.5, 0.45, 0.4])
    learner, lucky = learner_for(ck.TopK(5, 4), seed), 4
    for shock in rng.normal(0, 0.3, 150):
        # The worst element is there only in good rounds, so its plain average is the best.
        decision = learner.ask(exclude=[rng.integers(lucky) if shock > 0.2 else lucky])
        learner.tell(decision, skills[decision.action] + shock + rng.normal(0, 0.02, 4))
    assert lucky not in learner.recommend()


@pytest.mark.parametrize(("when", "wild"), [(0, 999), (0, 1e9), (3, 1e9), (100, 999), (199, -1e9)])
def test_one_wild_number_in_a_context_does_not_hide_its_effect(seed, when, wild):
    rng, learner = np.random.default_rng(seed), learner_for(ck.TopK(["soup", "salad", "ice"], 1), seed)
    for day, heat in enumerate(rng.random(200)):
        # Each is served in turn at first, so that the outcome does not rest on exploring.
        pins = [["soup", "salad", "ice"][day % 3]] * (day < 15)
        decision = learner.ask(context={"heat": wild if day == when else heat}, include=pins)
        sold = {"soup": 0.8 - 0.6 * heat, "salad": 0.55, "ice": 0.2 + 0.6 * heat}
        learner.tell(decision, [sold[decision.items[0]] + rng.normal(0, 0.05)])
    assert [learner.recommend(context={"heat": heat}) for heat in (0.1, 0.9)] == [["soup"], ["ice"]]


def test_features_crossed_with_the_context_rank_elements_that_were_never_tried(seed):
    rng = np.random.default_rng(seed)
    features = rng.uniform(-1, 1, (300, 2))
    means = {"north": 0.5 + 0.3 * features[:, 0], "south": 0.5 - 0.3 * features[:, 0]}
    learner, tried = learner_for(ck.TopK(300, 2), seed, features=features), set()
    for region in rng.choice(list(means), 100).tolist():
        decision = learner.ask(context={"region": region})
        learner.tell(decision, means[region][decision.action] + rng.normal(0, 0.05, 2))
        tried.update(decision.items)
    for region, own in means.items():
        assert own[learner.recommend(context={"region": region}, exclude=sorted(tried))].mean() > 0.7


def test_audits_go_round_the_team_so_that_a_fall_is_seen(seed):
    means = np.tile([0.9, 0.87, 0.85, 0.82, 0.7, 0.65, 0.6, 0.55], (160, 1))
    means[100:, 0] = 0.4
    decisions = play(learner_for(ck.TopK(8, 4), seed, ck.Audit(1)), means, seed)
    audited = np.array([each.view.elements[0] for each in decisions[20:100]])
    for member in range(4):
        assert np.diff([-1, *np.flatnonzero(audited == member), len(audited)]).max() <= 14
    assert sum(0 in each.items for each in decisions[100:114]) < 14


def test_once_the_played_have_fallen_those_that_were_long_unseen_are_tried_again(seed):
    means = np.repeat([[0.8, 0.4, 0.3, 0.2], [0.6, 0.4, 0.9, 0.2]], [300, 600], axis=0)
    assert play(learner_for(ck.TopK(4, 1), seed), means, seed)[-1].items == [2]


def test_a_jam_during_an_outage_does_not_end_the_tries(seed):
    learner, rng = learner_for(ck.TopK(3, 1), seed), np.random.default_rng(seed)
    tries, used = 0, []
    for day in range(700):
        decision, outcomes = learner.ask(), np.array([0.9, 0.7, 0.6])
        if 100 <= day < 350:
            tries += decision.items == [0]
            outcomes[0] = -5.0 if tries == 4 else 0.5
        learner.tell(decision, outcomes[decision.action] + rng.normal(0, 0.02, 1))
        used.append(decision.items == [0])
    assert tries >= 4
    assert np.mean(used[-50:]) > 0.8


def test_a_click_that_ends_a_cascade_is_credited_to_its_item(seed):
    oracle = ck.make_oracle(ck.Slate(200, 5), feedback=ck.Cascade(), outcomes=ck.Rewards())
    learner, liked = ck.auto_learner(oracle, seed=seed), []
    for visit in range(30):
        decision = learner.ask(exclude=liked)
        learner.tell(decision, clicked=(clicked := decision.items[: visit % 10 == 5]))
        liked += clicked
    others = [each for each in range(200) if each not in liked]
    usual = np.median([learner.predict([each]).mean for each in others])
    assert min(learner.predict([each]).mean for each in liked) > 2 * usual
    assert usual < 0.04


def test_a_slip_far_outside_the_range_does_not_bench_the_best_element_for_long(seed):
    means = np.tile([0.9, 0.7, 0.6], (160, 1))
    means[100, 0] = -1e4
    used = np.array([each.items == [0] for each in play(learner_for(ck.TopK(3, 1), seed), means, seed, noise=0.02)])
    assert used[100]
    assert used[101:140].any()


def test_a_workers_fall_is_not_counted_twice_for_the_pair_that_first_showed_it(seed):
    problem = ck.Matching(4, 4)
    theirs = np.array([worker == 0 for _, worker in problem.labels])
    means = np.tile(np.random.default_rng(seed + 100).normal(0.8, 0.01, 16), (70, 1))
    means[60:, theirs] -= 0.3
    play(learner := learner_for(problem, seed), means, seed, noise=0.015)
    found = [learner.predict([(task, 0)]).mean for task in range(4)]
    assert found == pytest.approx(means[-1, theirs], abs=0.035)


def test_an_outlying_first_value_is_believed_less_than_a_usual_one_and_later_ones_decide(seed):
    rng = np.random.default_rng(seed)
    learner = learner_for(ck.TopK(100, 1), seed, prior=(0.5, 0.05), noise=0.02)
    learner.observe([[each] for each in range(100)], [0.55, 0.7, *(0.5 + 0.05 * np.resize([-1, 1], 98))])
    usual, outlying = ((learner.predict([each]).mean - 0.5) / away for each, away in enumerate([0.05, 0.2]))
    assert outlying < 0.6 * usual
    learner.observe([[1]] * 8, rng.normal(0.7, 0.02, 8))
    assert learner.predict([1]).mean == pytest.approx(0.7, abs=0.025)


def test_a_stall_of_everything_that_ends_one_by_one_does_not_last_for_the_unused(seed):
    means = np.tile(np.linspace(0.9, 0.8, 10), (400, 1))
    for element, end in enumerate([130, 136, 142] + [148] * 7):
        means[100:end, element] -= 0.7
    means[130:, 0] -= 0.3
    decisions = play(learner := learner_for(ck.TopK(10, 3), seed), means, seed, noise=0.004)
    assert np.mean([0 in each.items for each in decisions[-100:]]) < 0.2
    forecasts = [learner.predict([each], confidence=0.999) for each in range(10)]
    assert sum(each.low <= mean <= each.high for each, mean in zip(forecasts, means[-1], strict=True)) >= 9


def test_the_end_of_a_stall_is_not_credited_to_one_term_of_a_total(seed):
    usual = np.linspace(0.9, 0.8, 10)
    means = np.tile(usual, (500, 1))
    means[150:270] -= np.random.default_rng(seed + 100).uniform(0.6, 0.8, 10)
    play(learner := learner_for(ck.TopK(10, 3), seed, ck.FullBandit()), means, seed, noise=0.004)
    assert [learner.predict([each]).mean for each in range(10)] == pytest.approx(usual, abs=0.3)


@pytest.mark.parametrize(("size", "feedback"), [(1, ck.SemiBandit()), (3, ck.FullBandit())])
def test_one_elements_rise_after_a_lasting_fall_of_all_is_its_own(seed, size, feedback):
    means = np.tile(np.linspace(0.9, 0.8, 10), (400, 1))
    means[100:] -= 0.3
    means[200:, 0] += 0.12
    play(learner := learner_for(ck.TopK(10, size), seed, feedback), means, seed, noise=0.004)
    expected = learner.expected()
    assert np.mean(np.abs(expected.mean - means[-1]) > np.maximum(4 * expected.sd, 0.03)) <= 0.1


def test_totals_that_cannot_say_who_came_back_leave_the_elements_in_doubt(seed):
    usual = np.linspace(0.9, 0.8, 12)
    means = np.tile(usual, (500, 1))
    for element, end in enumerate([130, 136, 142] + [148] * 9):
        means[100:end, element] -= 0.6
    play(learner := learner_for(ck.TopK(12, 3), seed, ck.FullBandit()), means, seed, noise=0.004)
    expected = learner.expected()
    assert np.mean(np.abs(expected.mean - usual) > np.maximum(4 * expected.sd, 0.05)) < 0.25


def test_long_after_random_stalls_few_estimates_are_far_off_and_sure(seed):
    rng, misses = np.random.default_rng([seed, 1]), []
    for feedback in [ck.SemiBandit(), ck.Audit(2)] * 12:
        means = np.tile(rng.uniform(0.8, 0.9, 10), (600, 1))
        for start, length in zip(rng.integers(30, 250, 3), rng.choice([1, 3, 40, 120], 3), strict=True):
            for element, end in enumerate(start + length + rng.integers(0, 15, 10)):
                means[start:end, element] -= rng.uniform(0.1, 0.3)
        play(learner := learner_for(ck.TopK(10, 3), seed, feedback), means, seed, noise=0.004)
        expected = learner.expected()
        assert np.isfinite(expected.sd).all()
        misses.append(np.abs(expected.mean - means[-1]) > np.maximum(4 * expected.sd, 0.05))
    assert np.mean(misses) < 0.1


def test_two_bad_rounds_for_all_are_not_held_against_the_unused(seed):
    means = np.tile(np.linspace(0.9, 0.8, 10), (310, 1))
    means[300:302] -= 0.7
    means[302:, :3] -= [0.01, 0.05, 0.1]
    play(learner := learner_for(ck.TopK(10, 3), seed), means, seed, noise=0.001)
    assert learner.belief.posterior.watches[0]["earlier_jumps"] == pytest.approx(0, abs=0.1)
    assert learner.predict([9]).mean == pytest.approx(0.8, abs=0.1)


def test_a_fit_from_a_summary_does_not_forget_that_surprises_have_been_short(seed):
    means = np.tile([0.9, 0.7], (4500, 1))
    means[25:1000:50, 0] = means[-1, 0] = 0.1
    play(learner := learner_for(ck.TopK(2, 2), seed), means, seed, noise=0.01)
    assert learner.belief.evidence.history.rechecked > 5
    refitted = learner.belief.afresh()
    now, soon = (refitted.marginals(np.ones(1), 4500.0 + gap, range(1))["jumped"][0] for gap in (0, 10))
    # At the prior's patience, 0.93 of it would be left.
    assert 0 < soon / now < 0.8
