"""`simulate` against loops written by hand."""

from itertools import combinations
from unittest import mock

import games
import numpy as np
import pytest
from situation_cases import state_of

import cpmkit as ck
from cpmkit.core.feedback.views import Singles

MEANS = np.array([0.9, 0.7, 0.5, 0.4, 0.1])
PAIRS = [list(each) for each in combinations(range(5), 2)]


def top_two(feedback=None, outcomes=None):
    return ck.make_oracle(ck.TopK(5, 2), feedback=feedback, outcomes=outcomes or ck.Rewards())


def by_hand(learner, table):
    actions = []
    for outcomes in table:
        decision = learner.ask()
        learner.tell(decision, decision.matrix @ outcomes)
        actions.append(decision.action)
    return actions


class Taped(ck.Environment):
    """Keeps what it draws, so that a loop can face the same."""

    def __init__(self, means):
        super().__init__(means)
        self.rows = []

    def draw(self, rng, rounds):
        self.rows.extend(ck.Bernoulli(self.means).draw(rng, rounds))
        return self.rows[-rounds:]


@pytest.mark.parametrize("outcomes", [ck.Rewards(), ck.Losses()], ids=repr)
@pytest.mark.parametrize(
    ("kind", "feedback"),
    [
        (ck.CombUCB, ck.SemiBandit()),
        (ck.FPL, ck.FullInformation()),
        (ck.Thompson, ck.Aggregate(1)),
        (ck.Exp2, ck.FullBandit()),
    ],
)
def test_a_run_is_the_ask_and_tell_loop(kind, feedback, outcomes):
    environment = Taped(MEANS)
    simulated, manual = (kind(top_two(feedback, outcomes), seed=3) for _ in range(2))
    run = ck.simulate(simulated, environment, 400, seed=1)
    calls = manual.oracle.calls
    payoffs = np.array([MEANS[action].sum() for action in by_hand(manual, environment.rows[:400])])
    gaps = 1.6 - payoffs if isinstance(outcomes, ck.Rewards) else payoffs - 0.5
    assert run.regret == pytest.approx(np.cumsum(gaps)[run.rounds - 1], abs=1e-9)
    assert run.final_regret == pytest.approx(gaps.sum())
    assert run.oracle_calls == manual.oracle.calls - calls
    assert run.observations == 400 * {ck.CombUCB: 2, ck.FPL: 5}.get(kind, 1)
    assert simulated.ask() == manual.ask()


def test_pricing_in_batches_loses_no_round():
    environment = Taped(MEANS)
    run = ck.simulate(ck.CombUCB(top_two(), seed=0, tuning="paper"), environment, 5000, seed=0)
    actions = by_hand(ck.CombUCB(top_two(), seed=0, tuning="paper"), environment.rows[:5000])
    assert run.regret == pytest.approx(np.cumsum([1.6 - MEANS[each].sum() for each in actions])[run.rounds - 1])


@pytest.mark.parametrize("kind", [ck.GCB, ck.PEGE])
@pytest.mark.parametrize(
    "condition",
    [lambda plain: plain, lambda plain: ck.Delayed(plain, 7, randomised=True), lambda plain: ck.Lossy(plain, 0.3)],
    ids=["plain", "delayed", "lossy"],
)
def test_skipping_a_stretch_gives_the_regret_of_playing_it(kind, condition):
    asked = []

    class Counted(kind):
        def ask(self, **options):
            asked.append(super().ask(**options))
            return asked[-1]

    class RoundByRound(Counted):
        _stretch = ck.Learner._stretch

    environment = condition(ck.Bernoulli(MEANS))
    run = ck.simulate(quick := Counted(top_two(ck.Aggregate(1)), seed=2), environment, 2500, seed=2)
    assert len(asked) < 1500
    asked.clear()
    slow = ck.simulate(RoundByRound(top_two(ck.Aggregate(1)), seed=2), environment, 2500, seed=2)
    gaps = [1.6 - MEANS[each.action].sum() for each in asked]
    assert len(gaps) == quick.rounds == 2500
    assert run.regret == pytest.approx(np.cumsum(gaps)[run.rounds - 1], abs=1e-9)
    assert run.observations == slow.observations


def test_a_stretch_of_a_wrong_action_is_charged_round_by_round():
    class Misleading(ck.Environment):
        def draw(self, rng, rounds):
            return np.tile(1 - self.means, (rounds, 1))

    run = ck.simulate(ck.PEGE(top_two(), seed=0), Misleading(MEANS), 3000)
    actions = by_hand(ck.PEGE(top_two(), seed=0), np.tile(1 - MEANS, (3000, 1)))
    assert run.final_regret > 2000
    assert run.regret == pytest.approx(np.cumsum([1.6 - MEANS[each].sum() for each in actions])[run.rounds - 1])


def test_a_replay_is_judged_by_the_best_fixed_action_so_far():
    table = np.random.default_rng(0).random((350, 5)) * np.where(np.arange(350)[:, None] < 120, MEANS, MEANS[::-1])
    run = ck.simulate(ck.FPL(top_two(), seed=0), ck.Replay(table), 350)
    earned = np.cumsum(
        [row[each].sum() for row, each in zip(table, by_hand(ck.FPL(top_two(), seed=0), table), strict=True)]
    )
    best = np.cumsum(table, axis=0)[:, PAIRS].sum(axis=2).max(axis=1)
    assert run.regret == pytest.approx((best - earned)[run.rounds - 1])
    assert "hindsight" in run.benchmark


def test_an_adversary_sees_the_past_actions_and_not_the_present_one():
    def spoil_the_last(past):
        return 1.0 - np.isin(np.arange(5), past[-1] if past else [])

    run = ck.simulate(ck.FPL(top_two(), seed=0), ck.Adversary(spoil_the_last), 200)
    learner, past, table = ck.FPL(top_two(), seed=0), [], []
    for _ in range(200):
        table.append(spoil_the_last(past))
        past += by_hand(learner, table[-1:])
    earned = sum(row[action].sum() for row, action in zip(table, past, strict=True))
    assert run.final_regret == pytest.approx(np.sum(table, axis=0)[PAIRS].sum(axis=1).max() - earned)


def test_a_finite_game_is_charged_its_expected_losses():
    learner = ck.CBP(ck.make_oracle(games.spam(0.4)), seed=0)
    rows, ask = [], learner.ask
    learner.ask = lambda: (rows.append(decision := ask()), decision)[1]
    run = ck.simulate(learner, ck.Categorical([0.8, 0.2]), 300, seed=0)
    assert run.final_regret == pytest.approx(sum([0, 0.6, 0.2][each.action[0]] for each in rows))
    assert run.final_regret > 0
    with pytest.raises(ck.InputError, match="Use Categorical"):
        ck.simulate(learner, ck.Bernoulli([0.8, 0.2]), 300, seed=0)


def test_a_longer_run_starts_as_the_shorter_one():
    def regret(horizon, seed):
        run = ck.simulate(ck.FPL(top_two(), seed=0), ck.Bernoulli(MEANS), horizon, seed=seed)
        return run.regret[run.rounds.tolist().index(200)]

    assert regret(200, 5) == pytest.approx(regret(400, 5))
    assert regret(200, 5) != pytest.approx(regret(200, 6))


def test_the_learner_cannot_foresee_draws_made_with_its_own_seed():
    drawn = []

    class Uniform(ck.Environment):
        def draw(self, rng, rounds):
            drawn.append(rng.random((rounds, 5)))
            return drawn[-1]

    ck.simulate(ck.FPL(top_two(), seed=0), Uniform([0.5] * 5), 300, seed=0)
    assert len(np.unique(drawn)) == np.size(drawn)
    assert not np.isin(drawn, np.random.default_rng(0).random(5000)).any()


@pytest.mark.parametrize("horizon", [1, 2, 129, 1001])
def test_checkpoints_and_progress_reach_the_horizon(horizon):
    steps = []
    run = ck.simulate(ck.PEGE(top_two(), seed=0), ck.Bernoulli(MEANS), horizon, seed=0, progress=steps.append)
    assert (run.rounds[0], run.rounds[-1], sum(steps)) == (1, horizon, horizon)
    assert len(run.rounds) <= 300
    assert (np.diff(run.rounds) > 0).all()


class Sloppy(ck.Backend):
    """Never takes the first item, and admits to being inexact."""

    name = "sloppy"

    def supports(self, problem):
        return isinstance(problem, ck.TopK)

    def build(self, problem):
        class Solver(ck.Solver):
            guarantee = ck.Guarantee(ratio=2.0)

            def argmin(self, weights, include, exclude):
                return self.solution(1 + np.argsort(weights[1:])[:2], weights, optimal=False)

        return Solver(problem)


def test_an_approximate_oracle_is_not_its_own_judge():
    oracle = ck.make_oracle(ck.TopK(5, 2), outcomes=ck.Rewards(), backend=Sloppy())

    def regret(best):
        return ck.simulate(ck.FPL(oracle, seed=0), ck.Bernoulli(MEANS), 100, seed=0, best=best).final_regret

    with pytest.raises(ck.InputError, match="Pass best="):
        regret(None)
    assert regret(1.6) == pytest.approx(regret([0, 1])) == regret(top_two())
    assert regret(1.6) >= 100 * 0.4
    with pytest.raises(ck.InputError, match="which is better"):
        regret(1.0)


@pytest.mark.parametrize("outcomes", [ck.Rewards(-9, 9), ck.Losses(-9, 9)], ids=repr)
@pytest.mark.parametrize("problem", [ck.TopK(4, 3), ck.Knapsack([1] * 4, 3)], ids=repr)
def test_a_stated_optimum_may_be_the_true_one_but_not_out_of_reach(problem, outcomes):
    oracle, world = ck.make_oracle(problem, outcomes=outcomes), ck.Gaussian([3, -1, 2, -4], 1)
    optimum = oracle.best(world.means)[0].cost

    def regret(best):
        return ck.simulate(ck.Thompson(oracle, seed=0), world, 10, seed=0, best=best).final_regret

    assert regret(optimum) == regret(None)
    with pytest.raises(ck.InputError, match=f"no action can do better than {optimum:g}"):
        regret(optimum - 0.1 * outcomes.sign)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"environment": MEANS}, "must be an Environment"),
        ({"environment": ck.Bernoulli([0.5] * 4)}, "has 5 outcomes"),
        ({"environment": ck.Gaussian(MEANS, 1)}, 'out_of_range="accept"'),
        ({"environment": ck.Replay(np.zeros((9, 5)))}, "shorter than the horizon"),
        ({"environment": ck.Drift(ck.Bernoulli(MEANS), every=3), "best": 1.6}, "exact oracle"),
        ({"horizon": 0}, "horizon"),
        ({"horizon": 2.5}, "horizon"),
        ({"seed": -1}, "seed"),
        ({"best": [0]}, "not an action"),
        ({"best": top_two(outcomes=ck.Losses())}, "does not fit"),
        ({"progress": True}, "progress must be a function"),
    ],
)
def test_a_refused_run_leaves_the_learner_as_it_was(change, message):
    learner = ck.FPL(top_two(), seed=0)
    with pytest.raises(ck.InputError, match=message):
        ck.simulate(learner, **{"environment": ck.Bernoulli(MEANS), "horizon": 10} | change)
    assert learner.ask() == ck.FPL(top_two(), seed=0).ask()


@pytest.mark.parametrize(
    ("kind", "feedback"),
    [
        (ck.FPL, ck.SemiBandit()),
        (ck.MirrorDescent, ck.FullInformation()),
        (ck.CombUCB, ck.SemiBandit()),
        (ck.Thompson, ck.Aggregate(2)),
        (lambda oracle, seed: ck.Thompson(oracle, seed=seed, feedback_budget=0.5), ck.SemiBandit()),
    ],
)
def test_playing_a_block_at_once_leaves_the_learner_as_ask_and_tell_do(kind, feedback):
    table = np.random.default_rng(0).random((200, 5)) * MEANS
    simulated, asked = kind(top_two(feedback), seed=0), kind(top_two(feedback), seed=0)
    ck.simulate(simulated, ck.Replay(table), 200)
    by_hand(asked, table)
    assert state_of(simulated) == state_of(asked)


def test_an_interrupted_block_leaves_no_stale_figures():
    def interrupted(keep):
        learner = ck.Thompson(ck.make_oracle(ck.TopK(6, 2), outcomes=ck.Rewards()), seed=0)
        ck.simulate(learner, ck.Bernoulli(np.linspace(0.2, 0.8, 6)), 2000, seed=0)
        learner.predict([4, 5])
        solve = learner.oracle.solver.minimiser

        def until_interrupted(*arguments):
            if learner.rounds == 2100:
                raise KeyboardInterrupt
            return solve(*arguments)

        with mock.patch.object(learner.oracle.solver, "minimiser", until_interrupted), pytest.raises(KeyboardInterrupt):
            ck.simulate(learner, ck.Bernoulli(np.linspace(0.9, 0, 6)), 1000, seed=1, keep=keep)
        return learner.predict([4, 5])

    assert interrupted(keep=False) == interrupted(keep=True)


def test_a_method_replaced_on_the_learner_sees_every_round():
    learner = ck.Thompson(ck.make_oracle(ck.TopK(6, 2), outcomes=ck.Rewards()), seed=0)
    with mock.patch.object(learner, "tell", wraps=learner.tell) as spy:
        ck.simulate(learner, ck.Bernoulli(np.full(6, 0.5)), 200, seed=0)
    assert spy.call_count == 200


def test_a_custom_view_may_refuse_any_round():
    class Fussy(Singles):
        def fault(self, values):
            return "two clicks" if values.sum() > 1 else None

    class OneClick(ck.SemiBandit):
        def view(self, action, probe, dim):
            return Fussy(action)

    learner = ck.Thompson(ck.make_oracle(ck.TopK(6, 2), feedback=OneClick(), outcomes=ck.Rewards()), seed=0)
    with pytest.raises(ck.CpmkitError, match="two clicks"):
        ck.simulate(learner, ck.Bernoulli(np.ones(6)), 200, seed=0)
    assert learner.rounds == 1
