"""Each element's response to a round's context."""

import pickle

import numpy as np
import pandas as pd
import pytest
from situation_cases import state_of

import cpmkit as ck

FEEDBACKS = [ck.SemiBandit(), ck.FullBandit(), ck.Aggregate(1), ck.Audit(1)]
LOOSE = ck.Rewards(-50, 50)


def learner_of(feedback=None, kind=ck.Thompson, items=5, **options):
    return kind(ck.make_oracle(ck.TopK(items, 2), feedback=feedback, outcomes=LOOSE), seed=0, **options)


def world(seed, dim=5):
    """Contexts with a number that is sometimes missing and a category, and the means in each."""
    rng = np.random.default_rng(seed)
    level, slope, by_kind = rng.normal(0, 1, dim), rng.normal(0, 1, dim), rng.normal(0, 1, (3, dim))

    def draw():
        heat, kind = rng.normal(), rng.integers(3)
        heat = None if rng.random() < 0.2 else heat
        context = {"heat": heat and 20 + 5 * heat, "kind": f"k{kind}"}
        return context, level + slope * (heat or 0) + by_kind[kind]

    return draw, rng


def play(learner, rounds, seed=0, blind=False):
    draw, rng = world(seed, learner.oracle.dim)
    regrets = []
    for _ in range(rounds):
        context, means = draw()
        decision = learner.ask(context=None if blind else context)
        learner.tell(decision, decision.matrix @ (means + rng.normal(0, 0.3, len(means))))
        regrets.append(np.sort(means)[-2:].sum() - means[decision.action].sum())
    return np.array(regrets)


@pytest.mark.parametrize("feedback", FEEDBACKS, ids=repr)
def test_contexts_are_learnt_under_every_feedback(feedback):
    assert play(learner_of(feedback), 500)[250:].sum() < 0.2 * play(learner_of(feedback), 500, blind=True)[250:].sum()


def test_combucb_learns_contexts_too():
    told, blind = (play(learner_of(kind=ck.CombUCB), 400, blind=each)[200:].sum() for each in (False, True))
    assert told < 0.2 * blind


@pytest.mark.parametrize("feedback", FEEDBACKS[:2], ids=repr)
def test_the_running_posterior_agrees_with_a_fresh_fit(feedback):
    play(learner := learner_of(feedback, explore=30), 300)
    context = {"heat": 24.0, "kind": "k2"}
    learner.ask(context=context)
    running, fresh = learner.belief.running(context).mean, learner.estimate(context=context)
    seen = learner.belief.exposure > 50
    assert seen.sum() >= 3
    assert np.abs(running - fresh.mean)[seen].max() < 0.15


def test_units_change_no_decision_and_a_vector_is_like_its_fields():
    rng = np.random.default_rng(0)
    contexts, slopes = rng.normal(size=(80, 3)), rng.normal(size=(3, 5))
    forms = [
        contexts,
        7e5 + contexts * [1e3, 1, 50],
        [row for _, row in pd.DataFrame(contexts, columns=[*"abc"]).iterrows()],
    ]
    runs = []
    for form in forms:
        learner, chosen = learner_of(), []
        for given, context in zip(form, contexts, strict=True):
            learner.tell(decision := learner.ask(context=given), (context @ slopes)[decision.action])
            chosen.append(decision.items)
        runs.append(chosen)
    assert runs[0] == runs[1] == runs[2]


@pytest.mark.parametrize("feedback", FEEDBACKS[:2], ids=repr)
@pytest.mark.parametrize("half_life", [None, 15])
def test_a_copy_goes_on_exactly_and_queries_change_nothing(feedback, half_life, tmp_path):
    play(learner := learner_of(feedback, half_life=half_life), 40)
    late = learner.ask(context={"kind": "new", "rain": 1})
    before, unknown = state_of(learner), {"kind": "never", "snow": 2}
    learner.recommend(context=unknown), learner.estimate(context=unknown), learner.predict([0, 1], context=unknown)
    assert state_of(learner) == before
    ck.save(learner, tmp_path / "learner")
    copies = [learner, ck.load(tmp_path / "learner"), pickle.loads(pickle.dumps(learner))]
    for each in copies:
        each.tell(late.id, [1.0] * late.view.size)
    assert len({play(each, 30, seed=1).tobytes() for each in copies}) == 1


@pytest.mark.parametrize("sums", [False, True])
def test_intervals_in_a_context_hold_the_truth(sums):
    held = []
    for seed in range(40):
        learner, (draw, rng) = learner_of(FEEDBACKS[sums]), world(seed)
        for _ in range(40):
            context, means = draw()
            decision = learner.ask(context=context)
            learner.tell(decision, decision.matrix @ (means + rng.normal(0, 1, 5)))
        context, means = draw()
        best = learner.recommend(context=context)
        found = learner.predict(best, context=context)
        held.append((found.low <= means[best].sum() <= found.high, found.high - found.low))
    assert np.mean(held, axis=0)[0] >= 0.87
    assert np.median(held, axis=0)[1] < 6


def test_a_context_that_was_never_seen_is_less_certain():
    play(learner := learner_of(), 200)
    known, new, far = ({"kind": kind, "heat": heat} for kind, heat in (("k0", 20), ("other", 20), ("k0", 200)))
    usual, *others = (learner.predict(learner.recommend(context=known), context=each).sd for each in (known, new, far))
    assert 3 * usual < min(others)


@pytest.mark.parametrize("feedback", FEEDBACKS[:2], ids=repr)
def test_responses_move_to_another_problem_by_label(feedback, tmp_path):
    learner, (draw, rng) = learner_of(feedback), world(0)
    for _ in range(400):
        context, means = draw()
        probe = rng.choice(5, 2 if feedback == ck.FullBandit() else 1, replace=False).tolist()
        learner.observe([probe], [means[probe].sum() + rng.normal(0, 0.1)], context=context)
    with ck.Study.create(tmp_path / "study", learner) as study:
        study.migrate(ck.TopK([4, "new", 0, 1, 2], 2))
        context, means = draw()
        assert study.estimate(context=context).mean[[0, 2, 3, 4]] == pytest.approx(means[[4, 0, 1, 2]], abs=0.25)
        assert len(study.ask(context=context).items) == 2


def test_a_missing_number_is_exactly_average():
    learner = learner_of()
    for heat in (10, 40, None, 16):
        learner.observe([[0]], [(heat or 20) / 10], context={"heat": heat, "wind": 3 + (heat or 0) % 7})
    missing, average, hot = (learner.predict([0], context={"wind": 4, "heat": each}).mean for each in (None, 22, 40))
    assert missing == pytest.approx(average)
    assert missing < hot


def test_a_flood_of_categories_is_pooled_and_one_that_keeps_coming_is_learnt():
    learner, rng = learner_of(), np.random.default_rng(0)
    for number in range(600):
        name = "regular" if number > 400 and number % 2 else f"u{number}"
        learner.observe([[0], [1]], rng.normal([3.0 * (name == "regular"), 1], 0.3), context={"user": name})
    assert len(learner.belief.columns) < 80
    assert learner.predict([0], context={"user": "regular"}).mean == pytest.approx(3, abs=0.3)
    assert learner.predict([0], context={"user": "stranger"}).mean == pytest.approx(0, abs=0.3)


def test_a_context_that_does_not_fit_or_is_too_large_is_refused_with_a_cure():
    learner = learner_of()
    learner.ask(context={"user": "u1"})
    before = state_of(learner)
    with pytest.raises(ck.InputError, match="was a category before"):
        learner.ask_many(2, contexts=[{"user": "u2"}, {"user": 3}])
    assert state_of(learner) == before
    with pytest.raises(ck.InputError, match="Keep the most useful"):
        learner_of(items=100_000).ask(context=np.zeros(100))


def test_what_cannot_take_a_context_says_so():
    for learner in (learner_of(tuning="paper"), learner_of(kind=ck.CombUCB, tuning="paper"), learner_of(kind=ck.FPL)):
        with pytest.raises(ck.IncompatibleError, match="context"):
            learner.ask(context=[1.0])


def test_a_query_between_two_asks_with_different_categories_is_not_reused():
    play(learner := learner_of(), 30)
    known = {"kind": "k0", "heat": 20.0}
    learner.ask(context=known)
    before = learner.recommend(context=known)
    learner.ask(context={"kind": "new", "heat": 20.0})
    assert learner.recommend(context=known) == before
