"""Delays, losses, absences and drift, as a learner that notes everything sees them."""

import numpy as np
import pytest

import cpmkit as ck

MEANS = np.array([0.9, 0.7, 0.5, 0.3])
EXACT = ck.Gaussian(MEANS, 0)
NOISY = ck.Beta(MEANS)
TABLE = np.random.default_rng(0).random((300, 4))


class Spy(ck.Learner):
    """Plays at random, and keeps each round's action, absences, outcomes and delay."""

    def __init__(self, problem=None):
        oracle = ck.make_oracle(problem or ck.TopK(4, 2), feedback=ck.FullInformation(), outcomes=ck.Rewards())
        super().__init__(oracle, seed=0)
        self.actions, self.absent, self.seen, self.delays = [], [], {}, {}

    def _choose(self, exclude):
        self.absent.append(exclude.tolist())
        self.actions.append(self.oracle.argmin(self.rng.random(self.oracle.dim), exclude=exclude).action)
        return self.actions[-1]

    def _learn(self, decision, seen, values):
        self.seen[decision.id], self.delays[decision.id] = values.tolist(), self.rounds - decision.id

    def _believed_best(self, exclude):
        return self.actions[-1]


def watch(environment, horizon=300, problem=None):
    spy = Spy(problem)
    return spy, ck.simulate(spy, environment, horizon, seed=0)


@pytest.mark.parametrize("kind", [ck.Thompson, ck.GCB, ck.FPL])
@pytest.mark.parametrize("plain", [NOISY, ck.Replay(TABLE)], ids=repr)
def test_a_condition_of_zero_equals_the_plain_run(kind, plain):
    def result(environment):
        learner = kind(ck.make_oracle(ck.TopK(4, 2), outcomes=ck.Rewards()), seed=0)
        run = ck.simulate(learner, environment, 200, seed=0)
        return run.regret.tolist(), run.observations, run.oracle_calls, learner.ask()

    assert result(ck.Delayed(plain, 0)) == result(plain) != result(ck.Delayed(plain, 20))
    assert result(ck.Absences(ck.Lossy(ck.Delayed(plain, 0, randomised=True), 0), 0)) == result(plain)
    # This one takes the loop for conditions, although it never loses anything.
    assert result(ck.Lossy(plain, 1e-300)) == result(plain)


@pytest.mark.parametrize("environment", [ck.Delayed(NOISY, 5), ck.Delayed(ck.Delayed(NOISY, 2), 3)], ids=repr)
def test_feedback_comes_after_the_delay_with_its_own_rounds_outcomes(environment):
    spy, run = watch(environment)
    assert spy.delays == dict.fromkeys(range(1, 296), 5)
    assert spy.seen.items() <= watch(NOISY)[0].seen.items()
    assert [each.id for each in spy.pending()] == [296, 297, 298, 299, 300]
    assert run.observations == 295 * 4


def test_random_delays_are_geometric_and_out_of_order():
    spy, _ = watch(ck.Delayed(NOISY, 4, randomised=True), 2000)
    delays = np.array(list(spy.delays.values()))
    assert (delays.mean(), (delays == 0).mean()) == pytest.approx((4, 0.2), rel=0.12)
    assert list(spy.delays) != sorted(spy.delays)


def test_lost_feedback_closes_the_decision_and_still_costs_regret():
    (spy, run), (plain_spy, plain) = watch(ck.Lossy(ck.Lossy(NOISY, 0.5), 0.5), 1000), watch(NOISY, 1000)
    assert len(spy.seen) == pytest.approx(250, abs=45)
    assert spy.seen.items() <= plain_spy.seen.items()
    assert (spy.pending(), run.observations, run.final_regret) == ([], 4 * len(spy.seen), plain.final_regret)


def test_regret_under_absences_is_against_the_best_that_was_there():
    spy, run = watch(ck.Absences(EXACT, [0.5, 0.5, 0.5, 0]), 800)
    gaps = [
        np.sort(np.delete(MEANS, absent))[-2:].sum() - MEANS[action].sum()
        for action, absent in zip(spy.actions, spy.absent, strict=True)
    ]
    assert run.final_regret == pytest.approx(sum(gaps))
    assert run.idle_rounds == 800 - len(gaps) == pytest.approx(100, abs=30)
    assert {each for absent in spy.absent for each in absent} == {0, 1, 2}


def test_a_replay_under_absences_is_judged_by_the_best_totals_that_were_there():
    spy, run = watch(ck.Absences(ck.Replay(TABLE), 0.5, groups=[[int(TABLE.sum(axis=0).argmax())]]))
    order = np.argsort(-TABLE.sum(axis=0))
    gaps = [
        row[order[1:3] if absent else order[:2]].sum() - row[action].sum()
        for row, action, absent in zip(TABLE, spy.actions, spy.absent, strict=True)
    ]
    assert run.regret == pytest.approx(np.cumsum(gaps)[run.rounds - 1])


@pytest.mark.parametrize(
    ("groups", "expected"),
    [("left", {(), (0, 1), (2, 3), (0, 1, 2, 3)}), ("right", {(), (0, 2), (1, 3), (0, 1, 2, 3)})],
)
def test_a_name_goes_missing_with_all_its_pairs(groups, expected):
    spy, _ = watch(ck.Absences(EXACT, 0.4, groups=groups), 100, ck.Matching(2, 2, partial=True))
    assert set(map(tuple, spy.absent)) == expected


@pytest.mark.parametrize("over", [0, 99])
def test_drift_moves_the_means_and_the_benchmark(over):
    spy, run = watch(ck.Drift(EXACT, to=ck.Gaussian(MEANS[::-1], 0), after=100, over=over))
    share = np.concatenate([np.zeros(100), np.arange(1, over + 1) / (over + 1), np.ones(200 - over)])[:, None]
    means = (1 - share) * MEANS + share * MEANS[::-1]
    gaps = [np.sort(row)[-2:].sum() - row[action].sum() for row, action in zip(means, spy.actions, strict=True)]
    assert run.regret == pytest.approx(np.cumsum(gaps)[run.rounds - 1])
    is_new = np.array([values[0] == 0.3 for values in spy.seen.values()])
    assert (is_new[:100].any(), is_new[100 + over :].all()) == (False, True)
    assert is_new[100:150].sum() == pytest.approx(share[100:150].sum(), abs=9)


def test_swaps_keep_the_distributions_and_last_a_whole_stretch():
    spy, run = watch(ck.Drift(EXACT, every=50))
    seen = np.array(list(spy.seen.values()))
    assert (seen.reshape(6, 50, 4) == seen[::50, None]).all()
    assert (seen[0] == MEANS).all()
    assert (np.sort(seen) == np.sort(MEANS)).all()
    assert len(np.unique(seen, axis=0)) > 3
    assert run.final_regret == pytest.approx(sum(1.6 - row[a].sum() for row, a in zip(seen, spy.actions, strict=True)))


def test_conditions_wrap_an_adversary():
    adversary = ck.Adversary(lambda past: np.isin(np.arange(4), past[-1] if past else []) * 1.0)
    spy, _ = watch(ck.Delayed(ck.Drift(EXACT, to=adversary, after=10), 2), 40)
    assert spy.seen[10] == MEANS.tolist()
    assert all(np.flatnonzero(spy.seen[at]).tolist() == spy.actions[at - 2].tolist() for at in range(11, 39))


def test_the_order_of_conditions_does_not_matter():
    one, first = watch(ck.Delayed(ck.Lossy(ck.Absences(NOISY, 0.1), 0.2), 3, randomised=True))
    other, second = watch(ck.Absences(ck.Lossy(ck.Delayed(NOISY, 3, randomised=True), 0.2), 0.1))
    assert (one.seen, one.delays, one.absent) == (other.seen, other.delays, other.absent)
    assert first.final_regret == second.final_regret


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ck.Delayed(NOISY, -1), "rounds"),
        (lambda: ck.Delayed(3, NOISY), "must be an Environment"),
        (lambda: watch(ck.Delayed(NOISY, 10**8), 10**9), "Shorten the delay"),
        (lambda: ck.Lossy(NOISY, 5), "write 0.05"),
        (lambda: ck.Absences(NOISY, 0.1, groups=["a", "b"]), "list of lists"),
        (lambda: watch(ck.Absences(NOISY, 0.1, groups="left")), "needs a matching"),
        (lambda: watch(ck.Absences(NOISY, 0.1, groups=[[9]])), "9"),
        (lambda: watch(ck.Absences(NOISY, [0.1, 0.2])), "2 probabilities for 4 elements"),
        (lambda: ck.Drift(NOISY), "either to="),
        (lambda: ck.Drift(NOISY, to=EXACT), "either to="),
        (lambda: ck.Drift(NOISY, to=ck.Lossy(EXACT, 0.1), after=1), "around the whole Drift"),
        (lambda: watch(ck.Drift(NOISY, to=ck.Bernoulli([0.5]), after=1)), "does not fit"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(ck.InputError, match=message):
        build()
