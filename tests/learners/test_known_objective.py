"""A model's known objective counts in what learners choose, in their rules and in their reasons."""

from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import linprog

import cpmkit as ck

HOURS, MEANS = np.array([9, 8, 4, 3, 2]), np.array([0.1, 0.2, 0.4, 0.7, 0.9])
PAIRS = list(combinations(range(5), 2))


def jobs(rate=0.2, most=10):
    """Two of five jobs, with a price on each hour beyond `most`. The cheapest jobs are the longest."""
    return ck.MixedProgram(
        [[1, 1, 1, 1, 1, 0], [*HOURS, -1]],
        [2, None],
        [2, most],
        learnt=range(5),
        labels=list("abcde"),
        bounds=(0, [1, 1, 1, 1, 1, None]),
        integer=[1, 1, 1, 1, 1, 0],
        objective=[0, 0, 0, 0, 0, rate],
        constant=0.25,
    )


def cost(action, rate=0.2, most=10):
    return MEANS[list(action)].sum() + rate * max(HOURS[list(action)].sum() - most, 0) + 0.25


def played(learner, rounds, unit=1.0, **situation):
    rng, actions = np.random.default_rng(0), []
    for _ in range(rounds):
        decision = learner.ask(**situation)
        outcomes = unit * (MEANS + rng.uniform(-0.1, 0.1, 5))
        learner.tell(decision, decision.view.apply(outcomes if learner.sign > 0 else unit - outcomes))
        actions.append(tuple(decision.action.tolist()))
    return actions


def taught(rules=None, problem=None):
    learner = ck.Thompson(ck.make_oracle(problem or jobs(), outcomes=ck.Losses()), rules=rules, seed=0)
    learner.observe([[each] for each in "abcde"] * 2, np.tile(MEANS, 2), counts=10**6)
    return learner


# The best pairs are c with a or b. Outcomes alone would pick a and b.
@pytest.mark.parametrize(
    ("name", "feedback", "options"),
    [
        ("Thompson", ck.SemiBandit(), {}),
        ("Thompson", ck.FullBandit(), {}),
        ("Thompson", ck.Audit(1), {}),
        ("CombUCB", ck.SemiBandit(), {}),
        ("Greedy", ck.SemiBandit(), {}),
        ("ESCB", ck.SemiBandit(), {}),
        ("GCB", ck.Aggregate(1), {}),
        ("GCB", ck.FullBandit(), {}),
        ("PEGE", ck.SemiBandit(), {}),
        ("FPL", ck.SemiBandit(), {}),
        ("FPL", ck.FullInformation(), {}),
        ("FPL", ck.FullInformation(), {"tuning": "paper", "horizon": 200}),
    ],
    ids=str,
)
@pytest.mark.parametrize(("kind", "unit"), [(ck.Losses, 1.0), (ck.Rewards, 500.0)])
def test_learners_settle_on_the_least_outcomes_and_objective_together(name, feedback, options, kind, unit):
    oracle = ck.make_oracle(jobs(0.1 * unit, 12), feedback=feedback, outcomes=kind(0, unit))
    learner = getattr(ck, name)(oracle, seed=0, **options)
    gaps = {pair: cost(pair, 0.1, 12) - cost((1, 2), 0.1, 12) for pair in PAIRS}
    assert gaps[0, 1] > 0.19
    late = played(learner, 200, unit)[100:]
    assert gaps[tuple(oracle.index(learner.recommend()).tolist())] < 0.01
    assert np.median([gaps[each] for each in late]) < 0.01


@pytest.mark.parametrize("name", ["Exp2", "MirrorDescent", "IDS"])
def test_a_learner_that_cannot_count_it_refuses(name):
    oracle = ck.make_oracle(jobs(), outcomes=ck.Losses())
    with pytest.raises(ck.IncompatibleError, match="cannot count the known objective"):
        getattr(ck, name)(oracle)
    assert type(ck.auto_learner(oracle, adversarial=True)) is ck.FPL


def test_explain_counts_that_of_the_rounds_own_model():
    learner = taught()
    for rate, pins in ((0.2, []), (0.01, []), (30, [0])):
        found = learner.explain(
            learner.ask(problem=jobs(rate), include=learner.oracle.labels.take(np.array(pins, int)))
        )
        expected = sorted(cost(pair, rate) for pair in PAIRS if set(pins) <= set(pair))
        assert (found.best_expected, found.runner_up_expected) == pytest.approx(expected[:2], abs=0.01)


def test_a_budget_is_judged_by_its_spending_alone_and_met_at_least_cost():
    spend = np.array([1, 1, 5, 5, 3])
    assert taught([ck.Budget(spend, 2)]).recommend() == ["a", "b"]
    best = min((pair for pair in PAIRS if spend[list(pair)].sum() <= 4), key=cost)
    assert tuple(taught([ck.Budget(spend, 4)]).ask().action) == best


def test_a_cap_on_moves_is_not_loosened_to_save_overtime():
    learner = taught([ck.Switching(0, max_moves=0)], jobs(5))
    learner.ask(include=["a", "b"])
    assert learner.ask(exclude=["e"]).items == ["a", "b"]


def test_a_baseline_counts_it_in_the_lead_and_in_the_risk():
    learner = taught([ck.Baseline(["c", "d"], tolerance=0.05)])
    actions = played(learner, 10)
    lead = sum(cost((2, 3)) - cost(each) for each in actions)
    assert learner.standing()[0].figures["lead"] == pytest.approx(lead, abs=0.02)
    # A price of leaving makes the learner cling to a pair that looks better than the plan by its outcomes alone.
    learner = taught([ck.Baseline(["c", "d"], tolerance=0.05), ck.Switching(100)])
    learner.ask(include=["a", "b"])
    total = np.cumsum([cost(each) - cost((2, 3)) for each in played(learner, 10)])
    assert (total <= 0.05 * 1.1 * np.arange(1, 11)).all()


@pytest.mark.parametrize("fixed_means", [True, False])
@pytest.mark.parametrize("budget", [False, True])
def test_regret_and_payoffs_count_it(fixed_means, budget):
    spend, table = np.array([1, 1, 5, 5, 3]), MEANS + np.tile([[0.05], [-0.05]], (10, 5))
    rules = [ck.Budget(spend, 4, reserve=4)] * budget
    learner = ck.Thompson(ck.make_oracle(jobs(), outcomes=ck.Losses()), rules=rules, seed=0)
    run = ck.simulate(learner, ck.Empirical(table.T) if fixed_means else ck.Replay(table), 20, seed=0, keep=True)
    costs, spent = [cost(pair) for pair in PAIRS], [spend[list(pair)].sum() for pair in PAIRS]
    most = learner.rulebook.averages()[1] if budget else [99]
    best = linprog(costs, [spent], most, [np.ones(len(PAIRS))], [1]).fun
    assert run.final_regret == pytest.approx(sum(map(cost, run.actions)) - 20 * best, abs=1e-6)
    assert run.payoffs == pytest.approx(list(map(cost, run.actions)), abs=0.1001)


def test_a_study_keeps_a_model_and_migrates_it_by_label(tmp_path):
    with ck.Study.create(tmp_path / "jobs", taught()) as study:
        study.tell(study.ask(problem=jobs(0.01)), [0.1, 0.2])
    fewer = ck.MixedProgram([[1, 1, 1]], 2, 2, learnt=[2, 1, 0], labels=["e", "d", "a"], objective=[0.9, 0, 0])
    with ck.Study.open(tmp_path / "jobs") as study:
        assert study.recommend() == ["b", "c"]
        assert study.migrate(fewer).removed == ["b", "c"]
        assert study.recommend() == ["e", "d"]


@pytest.mark.parametrize(("outcomes", "told"), [(ck.Losses(), [0.3, 0.5]), (ck.Rewards(), [0.7, 0.5])])
def test_a_live_control_counts_what_the_learner_saves_in_the_objective(tmp_path, outcomes, told):
    """The old plan has the better outcome by 0.2, and costs 0.6 more."""
    problem = ck.MixedProgram([[1, 1]], 1, 1, learnt=[0, 1], labels=["old", "new"], objective=[0.6, 0])
    learner = ck.Greedy(ck.make_oracle(problem, outcomes=outcomes), seed=0)
    learner.observe([["old"], ["new"]], told, counts=1000)
    with ck.Study.create(tmp_path / "trial", learner) as study, study.transaction():
        study.control(["old"], share=0.5, rounds=40)
        for decision in study.ask_many(40):
            study.tell(decision, [told[decision.action[0]]])
        assert study.gain().value == pytest.approx(0.4)
        assert study.gain().low > 0


def test_a_migrated_function_asks_for_its_earlier_oracle(tmp_path):
    def oracle(names):
        return ck.make_oracle(ck.from_function(lambda costs: [names[costs.argmin()]], names), outcomes=ck.Losses())

    before, after = oracle(["a", "b"]), oracle(["c", "b", "a"])
    with pytest.warns(UserWarning, match="cannot rebuild"), ck.Study.create(tmp_path / "s", ck.Greedy(before)) as study:  # noqa: PT031
        waiting = study.ask(exclude=["b"])
        study.tell(waiting, [0.9])
        study.migrate(after)
    with ck.Study.open(tmp_path / "s", oracle=after) as study, pytest.raises(ck.InputError, match="earlier="):
        study.history()
    with ck.Study.open(tmp_path / "s", oracle=after, earlier=[before]) as study:
        study.tell(waiting.id, [0.25], replace=True)
        assert study.estimate().mean[2] == 0.25


def test_a_baseline_takes_what_was_played_against_the_model():
    learner = ck.Thompson(ck.make_oracle(jobs(), outcomes=ck.Losses()), rules=[ck.Baseline(["a", "b"])], seed=0)
    learner.tell(learner.ask(), [0.25], played=["a"])
    assert learner.estimate().mean[0] == 0.25
    assert learner.standing()[0].figures["rounds"] == 1


def test_a_few_totals_that_happen_to_be_alike_do_not_hide_a_better_action_for_good():
    oracle = ck.make_oracle(jobs(0.1, 12), feedback=ck.FullBandit(), outcomes=ck.Losses())
    last = [played(ck.Thompson(oracle, seed=seed), 400)[300:] for seed in range(30)]
    gaps = [np.median([cost(each, 0.1, 12) for each in actions]) - cost((1, 2), 0.1, 12) for actions in last]
    # With normal draws, about one run in six would.
    assert sum(gap > 0.01 for gap in gaps) <= 2
