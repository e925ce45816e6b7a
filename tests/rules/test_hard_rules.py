"""Budget, Quota and max_moves are kept or raise, whatever else goes on."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from situation_cases import PROBLEMS, actions_of, state_of

import cpmkit as ck

CROWD = ck.Matching(["audio", "text"], [*"ABCDEF"])


def learner_of(rules, problem=CROWD, kind=ck.Thompson, feedback=None, backend="auto", **options):
    oracle = ck.make_oracle(problem, feedback=feedback, outcomes=ck.Rewards(), backend=backend)
    return kind(oracle, rules=rules, seed=0, **options)


def play(learner, means, rounds, seed=0):
    rng, played = np.random.default_rng(seed), np.zeros((rounds, len(means)))
    for row in played:
        decision = learner.ask()
        learner.tell(decision, decision.matrix @ (rng.random(len(means)) < means))
        row[decision.action] = 1
    return played


class Referee:
    """The promises as the manual states them, kept apart from the library's own accounts."""

    def __init__(self, problem, rng):
        self.actions = np.array([np.isin(range(problem.dim), each) for each in actions_of(problem)]) * 1.0
        self.pay, self.groups = rng.integers(1, 9, problem.dim), np.arange(problem.dim) % 2 == np.arange(2)[:, None]
        typical, uses = self.actions.mean(axis=0), self.groups @ self.actions.mean(axis=0)
        self.daily, self.reserve, self.slack = typical @ self.pay, rng.integers(4), rng.integers(1, 4)
        self.floor, self.ceiling, self.cap = 0.8 * uses.min(), 1.1 * uses.max(), rng.integers(1, 3)
        self.spent, self.rounds, self.uses, self.counted, self.last = 0, 0, np.zeros(2), np.zeros(2), None

    def rules(self, labels):
        groups = {name: labels.take(np.flatnonzero(row)) for name, row in enumerate(self.groups)}
        quota = ck.Quota(groups, at_least=self.floor, at_most=self.ceiling, slack=self.slack)
        return [ck.Budget(self.pay, self.daily, reserve=self.reserve), quota, ck.Switching(0.1, max_moves=self.cap)]

    def allowed(self, absent):
        actions = self.actions[self.actions @ absent == 0]
        counted, uses = self.counted + (self.groups @ ~absent > 0), self.uses + actions @ self.groups.T
        moves = np.zeros(len(actions)) if self.last is None else actions @ (1 - self.last)
        kept = self.spent + actions @ self.pay <= self.daily * (self.rounds + 1) + self.reserve + 1e-9
        kept &= (self.floor * counted - self.slack - 1e-9 <= uses).all(axis=1)
        kept &= (uses <= self.ceiling * counted + self.slack + 1e-9).all(axis=1)
        return actions[kept & (moves <= max(self.cap, moves.min(initial=np.inf)))]

    def count(self, action, absent):
        self.last = np.isin(range(len(absent)), action) * 1.0
        self.spent, self.rounds = self.spent + self.last @ self.pay, self.rounds + 1
        self.uses, self.counted = self.uses + self.groups @ self.last, self.counted + (self.groups @ ~absent > 0)


@settings(max_examples=45, deadline=None, derandomize=True)
@given(
    st.sampled_from(sorted(PROBLEMS)),
    st.sampled_from([(ck.Thompson, None), (ck.Thompson, ck.Audit(1)), (ck.CombUCB, None), (ck.FPL, None)]),
    st.integers(0, 10**6),
)
def test_all_rules_at_once_are_kept_or_no_action_keeps_them(name, setting, seed):
    problem, rng = PROBLEMS[name][0], np.random.default_rng(seed)
    referee, means = Referee(problem, rng), rng.random(problem.dim)
    learner = learner_of(referee.rules(problem.labels), problem, *setting)
    for _ in range(25):
        absent = rng.random(problem.dim) < 0.15
        situation, before = {"exclude": problem.labels.take(np.flatnonzero(absent))}, state_of(learner)
        try:
            batch = learner.ask_many(rng.integers(1, 4), **situation) if seed % 2 else [learner.ask(**situation)]
        except ck.InfeasibleError:
            assert seed % 2 or not len(referee.allowed(absent))
            assert state_of(learner) == before
            continue
        for decision in batch:
            assert np.isin(range(problem.dim), decision.action).tolist() in referee.allowed(absent).tolist()
            referee.count(decision.action, absent)
        for decision in learner.pending()[::2]:
            learner.tell(decision, decision.matrix @ means)
    assert learner.standing()[0].figures["spent"] == referee.spent


def test_a_budget_finds_the_best_mixture():
    # The best mixture plays the first two half of the time each, for 0.7 a round.
    means, pay = np.array([0.9, 0.5, 0.0]), np.array([0.8, 0.2, 0.0])
    played = np.array([play(learner_of([ck.Budget(pay, 0.5)], ck.TopK(3, 1)), means, 1500, seed) for seed in range(7)])
    assert (np.cumsum(played @ pay - 0.5, axis=1) <= 1e-9).all()
    assert np.median(played.mean(axis=1) @ means) > 0.69


def test_rules_that_never_bind_change_no_decision():
    means, rules = np.linspace(0.2, 0.8, 12), [ck.Budget(np.arange(12), 500, reserve=500), ck.Quota("left", at_most=2)]
    assert (play(learner_of(rules), means, 80) == play(learner_of(None), means, 80)).all()


@pytest.mark.parametrize("slack", [1, 5])
def test_a_tight_quota_for_many_groups_is_planned_ahead(slack):
    problem, means = ck.TopK(30, 6), np.linspace(0.05, 0.95, 30)
    groups = {each: [each] for each in range(30)}
    played = play(learner_of([ck.Quota(groups, at_least=0.19, slack=slack)], problem), means, 200)
    assert np.cumsum(0.19 - played, axis=0).max() <= slack + 1e-9


def test_switching_costs_less_in_all_than_ignoring_it():
    means = np.linspace(0.4, 0.7, 12)

    def net(played):
        return played.sum(axis=0) @ means - 0.5 * (np.diff(played, axis=0) > 0).sum()

    gains = []
    for seed in range(8):
        played = play(learner := learner_of([ck.Switching(0.5)]), means, 400, seed)
        gains.append(net(played) - net(play(learner_of(None), means, 400, seed)))
        assert learner.standing()[0].figures["moves"] == (np.diff(played, axis=0) > 0).sum()
    assert np.mean(gains) > 20


def test_a_cap_on_moves_still_reaches_the_best_action():
    means = np.repeat([0.2, 0.8], [12, 4])
    played = play(learner_of([ck.Switching(0, max_moves=1)], ck.TopK(16, 4)), means, 150)
    assert played[-30:, 12:].mean() > 0.9


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([ck.Budget(5, 8)], "spends 10, which is 2 a round more"),
        ([ck.Quota("right", at_least=0.5)], r"in the long run.*uses short of its Quota"),
        ([ck.Quota("left", at_most=0.5)], "0.5 uses over its Quota"),
        ([ck.Quota("right", at_least=0.3), ck.Budget({("audio", "A"): 9, ("text", "A"): 9}, 1)], "in the long run"),
    ],
)
def test_rules_that_cannot_last_are_refused_at_once(rules, message):
    with pytest.raises(ck.InfeasibleError, match=message):
        learner_of(rules)


def test_a_reserve_may_be_spent_up_to_a_known_horizon():
    pay = np.array([1.0, 3.0])
    played = play(learner_of([ck.Budget(pay, 0, reserve=100)], ck.TopK(2, 1), horizon=50), np.array([0.1, 0.9]), 50)
    assert 90 <= played.sum(axis=0) @ pay <= 100


def test_a_round_that_cannot_keep_a_rule_names_it_and_the_shortfall():
    learner = learner_of([ck.Budget({("audio", "A"): 9}, 2), ck.Switching(1)])
    with pytest.raises(ck.InfeasibleError, match="Budget is overspent by 7"):
        learner.ask(include=[("audio", "A")])
    assert learner.rounds == 0


def test_a_bonus_on_a_graph_with_cycles_is_solved_exactly_or_refused():
    roads = ck.Paths([("a", "b"), ("b", "d"), ("b", "c"), ("a", "c"), ("d", "b"), ("d", "c")], "a", "c")
    rules = [ck.Quota({"bypass": [("b", "c")]}, at_least=0.5, slack=1)]
    with pytest.raises(ck.UnsupportedError, match=r"bonus.*ortools"):
        ck.Thompson(ck.make_oracle(roads, outcomes=ck.Losses()), rules=rules)
    learner = ck.Thompson(ck.make_oracle(roads, outcomes=ck.Losses(), backend="ortools"), rules=rules, seed=0)
    assert play(learner, np.array([0.5, 0.0, 0.5, 0.1, 0.0, 0.5]), 20)[:, 2].sum() >= 9


def test_a_recommendation_is_the_best_that_the_rules_allow_next():
    learner = learner_of([ck.Budget([5, 3, 1], 3)], ck.TopK(3, 1))
    learner.observe([[0], [1], [2]] * 20, [0.9, 0.6, 0.1] * 20)
    assert learner.recommend() == [1]


def test_a_problem_without_a_formulation_keeps_rules_too():
    class Pair(ck.Problem):
        def __init__(self):
            super().__init__(4, min_size=2, max_size=2)

        def allows(self, elements):
            return True

    pay = np.array([4, 3, 1, 0])
    played = play(learner_of([ck.Budget(pay, 3)], Pair(), backend="enumeration"), np.linspace(0.9, 0.1, 4), 70)
    assert np.cumsum(played @ pay - 3).max() <= 0


RULES = [ck.Budget(np.arange(12), 12, reserve=9), ck.Quota("right", at_least=0.2), ck.Switching(0.2, max_moves=1)]


def test_a_loaded_learner_goes_on_exactly(tmp_path):
    learner, means = (
        learner_of([*RULES, ck.Baseline([("audio", "A"), ("text", "B")], tolerance=0.3)]),
        np.linspace(0.9, 0.1, 12),
    )
    play(learner, means, 30)
    learner.ask()
    ck.save(learner, tmp_path / "learner")
    loaded = ck.load(tmp_path / "learner")
    assert loaded.standing() == learner.standing()
    assert (play(loaded, means, 40) == play(learner, means, 40)).all()


def test_accounts_follow_their_labels_through_a_migration(tmp_path):
    play(learner := learner_of(RULES), np.linspace(0.9, 0.1, 12), 30)
    budget, quota, _ = (each.figures for each in learner.standing())
    with ck.Study.create(tmp_path / "study", learner) as study:
        study.migrate(ck.Matching(["audio", "text"], [*"FEDCB"]))
        assert study.standing()[0].figures == budget
        assert study.standing()[1].figures["uses"] == {name: quota["uses"][name] for name in "FEDCB"}
        with pytest.raises(ck.InputError, match=r"does not say what .*'G'.* would spend"):
            study.migrate(ck.Matching(["audio", "text"], [*"BCDEFG"]))
        study.migrate(ck.Matching(["audio", "text"], [*"BCDEFG"]), rules=[ck.Budget(1, 2, reserve=9)])
        study.ask()
        assert study.standing()[0].figures["spent"] == budget["spent"] + 2


@pytest.mark.parametrize(
    "build",
    [
        lambda: ck.Budget(1, -1),
        lambda: ck.Budget(1, float("nan")),
        lambda: ck.Quota("right"),
        lambda: ck.Quota("right", at_least=2, at_most=1),
        lambda: ck.Switching(0.1, max_moves=1.5),
        lambda: ck.Baseline("team"),
        lambda: ck.Baseline([], confidence=1),
        lambda: learner_of([ck.Budget({("audio", "Z"): 1}, 5)]),
        lambda: learner_of([ck.Quota({"nobody": []}, at_least=0.1)]),
        lambda: learner_of([ck.Quota("middle", at_least=0.1)]),
        lambda: learner_of([ck.Baseline([("audio", "A"), ("text", "A")])]),
        lambda: learner_of(["Budget"]),
        lambda: learner_of([ck.Baseline([("audio", "A"), ("text", "B")])], kind=ck.FPL),
    ],
)
def test_a_bad_rule_is_refused(build):
    with pytest.raises(ck.InputError):
        build()


@pytest.mark.parametrize("kind", [ck.Thompson, ck.CombUCB, ck.FPL])
def test_a_cap_on_moves_leads_a_budget_and_a_quota_into_no_dead_end(kind):
    pay, cap = np.repeat([1, 10], 5), ck.Switching(0, max_moves=1)
    played = play(
        learner_of([ck.Budget(pay, 15, reserve=20), cap], ck.TopK(10, 5), kind), np.repeat([0.2, 0.8], 5), 120
    )
    assert 0.9 * 15 * 120 < (played @ pay).sum() <= 15 * 120 + 20
    quota = ck.Quota({each: iter([each]) for each in range(20)}, at_least=0.2)
    played = play(learner_of([quota, cap], ck.TopK(20, 5), kind), np.linspace(0.1, 0.9, 20), 150)
    assert np.cumsum(0.2 - played, axis=0).max() <= 5 + 1e-9


def test_a_budget_keeps_its_own_account_when_another_is_dropped(tmp_path):
    hours, pay = ck.Budget(100, 300), ck.Budget(np.arange(12), 12)
    with ck.Study.create(tmp_path / "study", learner_of([hours, pay])) as study:
        study.ask_many(5)
        spent = study.standing()[1].figures["spent"]
        with pytest.raises(ck.InputError, match="one at a time"):
            study.migrate(CROWD, rules=[ck.Budget(1, 5)])
        study.migrate(CROWD, rules=[ck.Budget(np.arange(12), 13)])
        assert study.standing()[0].figures["spent"] == spent < 100


@pytest.mark.parametrize("seed", [1, 2])
def test_groups_that_come_due_together_take_turns_under_a_cap_and_a_budget(seed):
    pay, oracle = np.tile([10, 10, 10, 20, 20, 20], 3), ck.make_oracle(ck.Matching(3, 6), outcomes=ck.Rewards())
    rules = [ck.Budget(pay, 40), ck.Quota("right", at_least=0.2, slack=2), ck.Switching(0, max_moves=1)]
    learner = ck.Thompson(oracle, rules=rules, seed=seed)
    for _ in range(40):
        learner.tell(decision := learner.ask(), pay[decision.action] / 25)
    assert min(learner.standing()[1].figures["uses"].values()) >= 6


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("most", [0.3, 0.31])
def test_tight_ceilings_never_leave_too_few_groups_to_fill_an_action(most, seed):
    """A refused round earns nothing, so every later one would be refused too."""
    oracle, uses = ck.make_oracle(ck.TopK(10, 3), outcomes=ck.Rewards()), np.zeros(10)
    learner = ck.Thompson(oracle, rules=[ck.Quota({each: [each] for each in range(10)}, at_most=most)], seed=seed)
    means = np.random.default_rng(seed).random(10)
    for rounds in range(1, 301):
        learner.tell(decision := learner.ask(), means[decision.action])
        uses[decision.action] += 1
        assert uses.max() <= most * rounds + 5 + 1e-6
