"""Environments that supply a situation, with regret checked by brute force."""

from itertools import combinations, pairwise

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import cpmkit as ck

EDGES = [("a", "b"), ("b", "a"), ("b", "c"), ("a", "c"), ("c", "d"), ("b", "d"), ("d", "b"), ("d", "e")]
TIMES = np.array([0.2, 0.3, 0.1, 0.5, 0.3, 0.6, 0.4, 0.1])


class Spy(ck.GuessingLearner):
    """Plays at random within the situation, and notes each one."""

    takes = frozenset({"context", "problem", "costs", "include"})

    def __init__(self, oracle, seed=0):
        super().__init__(oracle, seed=seed)
        self.decisions = []

    def _guess(self, situation):
        return self.sign * self.rng.random(self.oracle.dim)

    _believed_means = _guess

    def _opened(self, decision):
        self.decisions.append(decision)

    def _learn(self, decision, seen, values):
        pass

    def given(self, name):
        return [each.situation.get(name) for each in self.decisions]


def top(arms=5, size=2, outcomes=ck.Rewards):
    return ck.make_oracle(ck.TopK(arms, size), outcomes=outcomes())


def roads():
    return ck.make_oracle(ck.Paths(EDGES, "a", "d"), outcomes=ck.Losses())


@pytest.mark.parametrize("outcomes", [ck.Rewards, ck.Losses])
def test_regret_is_against_the_best_that_each_situation_allows(outcomes):
    rng = np.random.default_rng(0)
    means, costs, sizes = rng.random((150, 5)), rng.random((150, 5)), rng.integers(1, 4, 150)

    def day(number, rng):
        pin, ban = rng.permutation(5)[:2].tolist()
        given = {"include": [pin], "exclude": [ban], "costs": costs[number], "problem": ck.TopK(5, sizes[number])}
        return ck.Gaussian(means[number], 0), {name: each for name, each in given.items() if rng.random() < 0.6}

    learner = Spy(top(outcomes=outcomes))
    run = ck.simulate(learner, ck.Absences(ck.Situated(day), 0.1), 150, seed=0, keep=True)
    played, regret = np.flatnonzero(~np.isnan(run.payoffs)), 0
    for number, decision in zip(played, learner.decisions, strict=True):
        given = decision.situation
        losses = learner.sign * means[number] + given.get("costs", 0)
        free = [each for each in range(5) if each not in given.get("exclude", ())]
        allowed = [each for each in combinations(free, len(decision.action)) if {*given.get("include", ())} <= {*each}]
        regret += losses[decision.action].sum() - min(losses[list(each)].sum() for each in allowed)
        assert run.payoffs[number] == pytest.approx(learner.sign * losses[decision.action].sum())
    assert run.final_regret == pytest.approx(regret)
    assert regret > 10


@pytest.mark.parametrize("base", [ck.Beta(TIMES), ck.Replay(np.tile(TIMES, (200, 1)))])
def test_each_trip_is_charged_against_its_own_shortest_open_route(base):
    learner = Spy(roads())
    run = ck.simulate(learner, ck.Delayed(ck.Trips(ck.Absences(base, 0.1)), 3), 200, seed=0)
    regret = 0
    for decision in learner.decisions:
        trip, closed = decision.situation["problem"], decision.situation.get("exclude", ())
        graph = nx.DiGraph(
            [(*edge, {"time": time}) for edge, time in zip(EDGES, TIMES, strict=True) if edge not in closed]
        )
        assert list(pairwise(trip.nodes(decision.action))) == decision.items
        regret += TIMES[decision.action].sum() - nx.shortest_path_length(graph, trip.source, trip.target, "time")
    assert run.final_regret == pytest.approx(regret)
    assert len({(each.source, each.target) for each in learner.given("problem")}) == 16
    assert run.idle_rounds == 200 - len(learner.decisions) > 0


def test_trips_follow_the_demand_whatever_the_learner_and_the_horizon():
    fleet, ends = ck.Trips(ck.Beta(TIMES), {("a", "d"): 3, ("b", "e"): 1, ("c", "a"): 0}), []
    for seed, horizon in ((0, 800), (1, 150)):
        ck.simulate(learner := Spy(roads(), seed), fleet, horizon, seed=5)
        ends.append([each.source for each in learner.given("problem")])
    assert ends[0][:150] == ends[1]
    assert set(ends[0]) == {"a", "b"}
    assert ends[0].count("a") / 800 == pytest.approx(0.75, abs=0.05)


def test_each_pass_shows_every_row_once_with_its_own_outcomes():
    outcomes = np.random.default_rng(0).random((50, 5))
    by_label = pd.DataFrame(outcomes, columns=list("abcde"))[list("edcba")]
    learner = Spy(top(list("abcde")))
    run = ck.simulate(learner, ck.LabelledTable(np.arange(50)[:, None], by_label), 200, seed=0, keep=True)
    rows = np.array(learner.given("context"), dtype=int).reshape(4, 50)
    assert (np.sort(rows) == np.arange(50)).all()
    assert len(np.unique(rows, axis=0)) == 4
    assert run.payoffs == pytest.approx(
        [outcomes[row, action].sum() for row, action in zip(rows.flat, run.actions, strict=True)]
    )
    assert run.final_regret == pytest.approx(4 * np.sort(outcomes)[:, -2:].sum() - run.payoffs.sum())


def test_a_frames_gaps_are_missing_fields():
    frame, learner = pd.DataFrame({"kind": ["new", None], "age": [np.nan, 30]}), Spy(top())
    ck.simulate(learner, ck.LabelledTable(frame, np.eye(5)[:2], shuffle=False), 2)
    assert learner.given("context") == [{"kind": "new"}, {"age": 30}]


def test_drift_between_tables_keeps_each_context_with_its_outcomes():
    before, after = (ck.LabelledTable([{"era": era}], [np.eye(5)[best]]) for best, era in enumerate(("old", "new")))
    learner = Spy(top(size=1))
    run = ck.simulate(learner, ck.Drift(before, to=after, after=10, over=80), 100, seed=0, keep=True)
    best = [each["era"] == "new" for each in learner.given("context")]
    assert 30 < sum(best) < 70
    assert run.payoffs.tolist() == [action[0] == each for action, each in zip(run.actions, best, strict=True)]
    assert run.final_regret == 100 - run.payoffs.sum()


def test_a_learner_without_contexts_is_refused_unless_they_are_hidden():
    table, learners = ck.LabelledTable(np.eye(5), np.eye(5)), {"FPL": lambda seed: ck.FPL(top(), seed=seed)}
    with pytest.raises(ck.IncompatibleError, match="set hide_context"):
        ck.compare(learners, table, 20, seeds=1)
    (run,) = ck.compare(learners, table, 20, seeds=1, hide_context=["FPL"], keep=True).runs["FPL"]
    assert run.final_regret == 20 - run.payoffs.sum()


def test_a_store_knows_one_fleet_from_another(tmp_path):
    learners = {"FPL": lambda seed: ck.FPL(roads(), seed=seed)}
    fleets = [ck.Trips(ck.Beta(TIMES), [("a", end)]) for end in "ded"]
    reused = [ck.compare(learners, each, 5, seeds=1, store=tmp_path).runs["FPL"][0].reused for each in fleets]
    assert reused == [False, False, True]


@pytest.mark.parametrize(
    ("oracle", "environment", "message"),
    [
        (roads, lambda: ck.Trips(ck.Beta(TIMES), [("a", "x")]), "'x'"),
        (roads, lambda: ck.Trips(ck.Beta(TIMES), [("a", "b"), ("e", "a")]), "no route from 'e'"),
        (roads, lambda: ck.Trips(ck.Beta(TIMES), ("a", "b")), "must list"),
        (roads, lambda: ck.Trips(ck.Beta(TIMES), {("a", "b"): -1}), "at least 0"),
        (top, lambda: ck.Trips(ck.Beta(TIMES[:5])), "needs Paths"),
        (top, lambda: ck.LabelledTable(np.eye(4), np.eye(5)), "4 contexts for 5 rows"),
        (top, lambda: ck.LabelledTable([[1], [np.nan]], np.eye(5)[:2]), "Row 1 of contexts"),
        (top, lambda: ck.LabelledTable([[1], [1, 2]], np.eye(5)[:2]), "one length"),
        (top, lambda: ck.LabelledTable(np.eye(5), 2 * np.eye(5)), "outside"),
        (top, lambda: ck.Situated(lambda: 0), r"function\(number, rng\)"),
        (top, lambda: ck.Situated(lambda number, rng: {}), "Return an environment and a dict"),
        (top, lambda: ck.Situated(lambda number, rng: (ck.Beta(TIMES), {})), "environment of round 0"),
        (top, lambda: ck.Situated(lambda number, rng: (ck.Beta(TIMES[:5]), {"cost": 1})), "Did you mean 'costs'"),
    ],
)
def test_a_bad_environment_is_refused_before_any_round(oracle, environment, message):
    learner = Spy(oracle())
    with pytest.raises(ck.CpmkitError, match=message):
        ck.simulate(learner, environment(), 10)
    assert learner.rounds == 0


def test_a_keyword_that_only_ask_takes_is_refused_in_the_name_of_situated():
    learner = ck.Thompson(ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Rewards()), seed=0)
    busy = ck.Situated(lambda number, rng: (ck.Bernoulli([0.2, 0.8]), {"volumes": [1, 3]}))
    with pytest.raises(ck.InputError, match="Situated takes no 'volumes'"):
        ck.simulate(learner, busy, 5)
