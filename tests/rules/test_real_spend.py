"""A budget goes by what was really spent, however late and in whatever form the bills come."""

import numpy as np
import pytest

import cpmkit as ck

QUALITY, PRICE = np.array([0.4, 0.6, 0.9]), np.array([1.0, 4.0, 20.0])


def router(budget, k=1, seed=0):
    return ck.Thompson(ck.make_oracle(ck.TopK(3, k), outcomes=ck.Rewards()), rules=budget, seed=seed)


def spent_by(player):
    return player.standing()[0].figures["spent"]


@pytest.mark.parametrize("table", [None, PRICE / 1.5], ids=["learnt", "too low"])
@pytest.mark.parametrize("lag", [0, 10])
@pytest.mark.parametrize("reserve", [0, 100])
def test_the_overdraft_is_only_that_of_open_decisions_and_the_mixture_is_good(table, lag, reserve):
    rng, learner = np.random.default_rng(0), router([ck.Budget(table, 6, reserve=reserve)])
    # The qualities are known, so that only the learning of prices is judged.
    learner.observe([[0], [1], [2]], QUALITY, counts=300)
    bills, quality = [], 0.0
    for turn in range(1, 1501):
        decision = learner.ask()
        bills.append(PRICE[decision.action] * rng.uniform(0.5, 1.5))
        quality += QUALITY[decision.action].sum() / 1500
        for due in learner.pending()[: -lag or None]:
            learner.tell(due, 1.0 * (rng.random() < QUALITY[due.action]), spent=bills[due.id - 1])
        assert np.sum(bills) <= 6 * turn + reserve + 30 * (lag + 1)
    for due in learner.pending():
        learner.tell(due, None, spent=bills[due.id - 1])
    assert spent_by(learner) == pytest.approx(np.sum(bills))
    # The best mixture within the budget has 0.6375, and the cheapest model 0.4.
    assert quality > 0.61


def test_a_round_s_own_figures_steer_it_and_are_replaced_by_the_bill():
    learner = router([ck.Budget(None, 6)])
    decision = learner.ask(spend=[50, 5, 50])
    assert (decision.items, decision.situation["spend"].tolist(), spent_by(learner)) == ([1], [50, 5, 50], 5)
    learner.tell(decision, [1], spent=5.5)
    assert spent_by(learner) == 5.5
    with pytest.raises(ck.InfeasibleError, match="Budget"):
        learner.ask(spend=50)


@pytest.mark.parametrize("spent", [[1, 2], {2: 2, 0: 1}, 3], ids=str)
def test_a_bill_may_be_a_list_go_by_label_or_be_a_total(spent, tmp_path):
    learner = router([ck.Budget(None, 10)], k=2)
    learner.cancel(learner.ask())
    learner.ask(include=[0, 1])
    assert learner.standing()[0].figures["estimated"] == 10
    ck.save(learner, tmp_path / "saved")
    learner = ck.load(tmp_path / "saved")
    learner.tell(2, [1, 1], played=[0, 2], spent=spent)
    assert learner.standing()[0].figures == {"spent": 3, "left": 7, "rounds": 1, "estimated": 0}


@pytest.mark.parametrize("spent", [-1, np.nan, [1, 2, 3], {0: 1}, "dear", 1e200], ids=str)
def test_a_bad_bill_changes_nothing(spent):
    learner = router([ck.Budget(None, 10)], k=2)
    decision = learner.ask(include=[0, 1])
    with pytest.raises(ck.FeedbackError, match="Nothing was recorded"):
        learner.tell(decision, [1, 1], spent=spent)
    assert (learner.pending(), spent_by(learner)) == ([decision], 10)


@pytest.mark.parametrize("rules", [None, [ck.Switching(1)], [ck.Budget(1, 2), ck.Budget(2, 3)]])
def test_it_must_be_clear_which_budget_is_meant(rules):
    learner = router(rules)
    for call in (lambda: learner.ask(spend=1), lambda: learner.tell(learner.ask(), [1], spent=1)):
        with pytest.raises(ck.InputError, match="just one Budget"):
            call()


def test_dear_first_bills_do_not_stop_a_budget_that_can_be_kept():
    learner, bills = router([ck.Budget(None, 2)]), [[9.0], [12.0], [30.0]]
    for _ in range(100):
        decision = learner.ask()
        (model,) = decision.items
        learner.tell(decision, QUALITY[[model]], spent=bills[model].pop() if bills[model] else PRICE[model])
    assert spent_by(learner) <= 2 * 100


@pytest.mark.parametrize(
    ("problem", "cheap", "exclude"),
    [
        (ck.Matching(2, 2), [(0, 0), (0, 1)], []),
        (ck.Paths([("s", "a"), ("s", "b"), ("a", "t"), ("b", "t")], "s", "t"), [("s", "a"), ("s", "b")], []),
        (ck.TopK(4, 2), [0, 1], [0]),
    ],
    ids=["matching", "route", "exclusion"],
)
def test_nor_do_they_where_the_cheapest_elements_form_no_action(problem, cheap, exclude):
    oracle = ck.make_oracle(problem, outcomes=ck.Losses())
    learner, billed = ck.Thompson(oracle, rules=[ck.Budget(None, 4)], seed=0), set(cheap)
    for _ in range(100):
        decision = learner.ask(exclude=exclude)
        learner.tell(decision, [0.5, 0.5], spent=[1 if each in billed else 20 for each in decision.items])
        billed.update(decision.items)
    assert spent_by(learner) <= 4 * 100


def test_a_budget_that_no_model_fits_is_soon_refused():
    learner = router([ck.Budget(None, 0.5)])
    with pytest.raises(ck.InfeasibleError, match="Budget"):  # noqa: PT012
        for _ in range(30):
            decision = learner.ask()
            learner.tell(decision, [1], spent=PRICE[decision.action])
    assert spent_by(learner) - 0.5 * learner.rounds <= PRICE.sum() + 20 * 0.5


def test_no_visitor_of_a_large_catalogue_waits_for_an_integer_program(tmp_path, monkeypatch):
    prices = np.linspace(0.5, 3, 300)
    oracle = ck.make_oracle(ck.Slate(300, 2), outcomes=ck.Rewards())
    learner = ck.Thompson(oracle, rules=[ck.Budget(prices, 2)], seed=0)
    learner.observe([[each] for each in range(300)], prices / 3, counts=100)
    with ck.Study.create(tmp_path / "shop", learner) as study, study.local_copy(every=None, seed=0) as worker:
        monkeypatch.setattr(ck.OracleSpec, "least_within", lambda *_: pytest.fail("It was solved exactly."))
        monkeypatch.setattr("cpmkit.core.rules.rulebook._EXACT_FIRST", 0)
        assert sum(prices[worker.ask().action].sum() for _ in range(50)) <= 100 + 1e-9
