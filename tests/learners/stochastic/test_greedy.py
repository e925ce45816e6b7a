import numpy as np
import pytest
from adversaries import play

import cpmkit as ck


def oracle(problem=None, feedback=None):
    return ck.make_oracle(problem or ck.TopK(6, 2), feedback=feedback, outcomes=ck.Rewards())


@pytest.mark.parametrize(("optimism", "half_life"), [(0, None), (3, None), (0, 4), (0.5, 10)])
def test_it_plays_the_best_of_the_weighted_averages_worked_out_by_hand(optimism, half_life):
    learner = ck.Greedy(oracle(), optimism=optimism, half_life=half_life, seed=0)
    table, played = np.random.default_rng(0).random((150, 6)), np.zeros((150, 6))
    for now in range(150):
        weights = played[:now] * 0.5 ** (np.arange(now)[::-1, None] / (half_life or np.inf))
        start = optimism or 1e-300
        averages = ((weights * table[:now]).sum(axis=0) + start) / (weights.sum(axis=0) + start)
        played[now] = play(learner, table[now : now + 1])
        assert played[now] @ averages == pytest.approx(np.sort(averages)[-2:].sum(), abs=1e-6)


def test_bad_luck_hides_the_best_for_good_unless_it_explores():
    def share_of_best(**options):
        learner = ck.Greedy(oracle(ck.TopK(2, 1)), seed=0, **options)
        learner.observe([[0], [1]], [0, 0.5])
        return play(learner, [[0.9, 0.5]] * 400)[-200:, 0].mean()

    assert share_of_best() == 0
    assert share_of_best(optimism=5) == 1
    assert share_of_best(epsilon=0.4) == pytest.approx(1 - 0.4 / 2, abs=0.08)


@pytest.mark.parametrize("feedback", [ck.FullBandit(), ck.Aggregate(2), ck.Audit(1)], ids=repr)
def test_it_learns_from_sums_and_probes(feedback):
    learner = ck.Greedy(oracle(ck.TopK(6, 3), feedback), epsilon=0.2, seed=0)
    play(learner, [[0.9, 0.1, 0.8, 0.2, 0.7, 0.3]] * 150)
    assert learner.recommend() == [0, 2, 4]


def test_it_respects_the_rounds_situation():
    learner = ck.Greedy(oracle(), seed=0)
    learner.observe([[each] for each in range(6)], [0.9, 0.8, 0.7, 0.3, 0.2, 0.1])
    assert learner.ask(include=[5]).items == [0, 5]
    assert learner.ask(costs={0: 0.25}).items == [1, 2]
    assert learner.ask(problem=ck.TopK(6, 3), exclude=[1]).items == [0, 2, 3]


@pytest.mark.parametrize("options", [{"epsilon": 1.5}, {"epsilon": np.nan}, {"optimism": -1}, {"half_life": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(ck.InputError, match=next(iter(options))):
        ck.Greedy(oracle(), **options)


def test_feedback_that_it_would_never_get_is_refused():
    with pytest.raises(ck.IncompatibleError, match="Use PEGE"):
        ck.Greedy(oracle(feedback=ck.Aggregate(1, observers_only=True)))


def test_it_keeps_rules_while_it_explores():
    learner = ck.Greedy(oracle(), epsilon=0.3, rules=[ck.Switching(0, max_moves=1), ck.Baseline([0, 1])], seed=0)
    played = play(learner, [[0.5, 0.5, 0.9, 0.9, 0.1, 0.1]] * 200)
    assert np.diff(played, axis=0).clip(min=0).sum(axis=1).max() == 1
    assert played[0].tolist() == [1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("feedback", [ck.Cascade(), ck.PositionBias([1, 0.5]), ck.PositionBias()], ids=repr)
def test_it_learns_from_clicks(feedback):
    learner = ck.Greedy(oracle(ck.Slate(list("abcd"), 2), feedback), optimism=2, seed=0)
    for _ in range(80):
        decision = learner.ask()
        learner.tell(decision, clicked=[each for each in decision.items if each == "c"])
    assert decision.items[0] == learner.recommend()[0] == "c"
