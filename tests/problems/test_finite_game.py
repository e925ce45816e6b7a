import numpy as np
import pytest
from games import APPLE_TASTING, BLIND, LABEL_EFFICIENT, pricing, spam
from hypothesis import given
from hypothesis import strategies as st

import cpmkit as ck

CLASSES = [
    (APPLE_TASTING, "easy"),
    (LABEL_EFFICIENT, "hard"),
    (spam(0), "trivial"),
    (spam(0.3), "easy"),
    (spam(0.5), "easy"),
    (spam(0.51), "hard"),
    (BLIND, "hopeless"),
    (pricing(2), "easy"),
    (pricing(3), "hard"),
    (pricing(5), "hard"),
    (pricing(7), "hard"),
]


@pytest.mark.parametrize(("game", "kind"), CLASSES)
def test_published_classes(game, kind):
    assert ck.classify_game(game) == kind


@given(st.sampled_from(CLASSES[:9]), st.integers(0, 1000), st.sampled_from([1e-6, 1, 1e6]))
def test_the_class_survives_changes_that_move_no_regret(case, seed, scale):
    game, kind = case
    rng = np.random.default_rng(seed)
    rows = rng.permutation([*range(game.dim), rng.integers(game.dim)])
    loss = scale * (game.loss[rows] + rng.integers(-3, 4, game.outcome_dim))
    assert ck.classify_game(ck.FiniteGame(loss, [game.signals[row] for row in rows])) == kind


def test_the_feedback_matrix_turns_an_outcome_into_its_encoded_symbol():
    game = pricing(4)
    oracle = ck.make_oracle(game)
    for row in range(4):
        for column, outcome in enumerate(np.eye(4)):
            assert (oracle.feedback_matrix([row]) @ outcome == game.encode([row], game.signals[row][column])).all()
            assert oracle.value([row], outcome) == game.loss[row, column]


@pytest.mark.parametrize("learner", ["GCB", "PEGE", "Thompson", "CBP"])
def test_a_hopeless_game_is_refused_with_the_reason(learner):
    with pytest.raises(ck.UnobservableError, match=r"cannot tell whether \[\d\] or \[\d\] is better.*hopeless"):
        getattr(ck, learner)(ck.make_oracle(BLIND))


def test_a_useless_action_whose_loss_is_hidden_does_not_make_a_game_hopeless():
    game = ck.FiniteGame([[1, 1, 0], [0, 0, 1], [2, 3, 2]], [list("aab")] * 3)
    assert ck.classify_game(game) == "easy"
    assert ck.make_oracle(game).observer_set().rank == 2


def test_an_observation_must_mark_one_symbol():
    learner = ck.GCB(ck.make_oracle(LABEL_EFFICIENT), seed=0)
    decision = learner.ask()
    with pytest.raises(ck.FeedbackError, match="does not mark one symbol"):
        learner.tell(decision, [1, 1])
    with pytest.raises(ck.FeedbackError, match="never shows 'z'"):
        LABEL_EFFICIENT.encode(decision.action, "z")


@pytest.mark.parametrize(
    ("loss", "signals", "message"),
    [([[0, 1]], [["a"]], "shape of loss"), ([[0, np.nan]], [["a", "b"]], "finite"), ([0, 1], ["a", "b"], "shape")],
)
def test_a_malformed_game_is_refused(loss, signals, message):
    with pytest.raises(ck.InputError, match=message):
        ck.FiniteGame(loss, signals)
