"""A problem that is known only through a user's function."""

import networkx as nx
import numpy as np
import pytest
from brute import all_actions, ranked_costs

import cpmkit as ck

BAG = ck.Knapsack([4, 3, 2, 2, 1], 6, labels=list("abcde"))
ACTIONS = all_actions(BAG)


def by_listing(costs):
    return BAG.labels.take(min(ACTIONS, key=lambda action: costs[action].sum()))


def greedily(costs):
    chosen = []
    for element in np.argsort(costs / BAG.sizes):
        if costs[element] < 0 and BAG.contains([*chosen, element]):
            chosen.append(element)
    return BAG.labels.take(np.array(chosen, dtype=int))


def test_an_exact_function_ranks_pins_and_judges_as_brute_force_does():
    problem, rng = ck.from_function(by_listing, BAG.labels, exact=True), np.random.default_rng(0)
    oracle = ck.make_oracle(problem)
    for weights in rng.normal(size=(5, 5)):
        assert [each.cost for each in oracle.k_best(weights, 99)] == pytest.approx(ranked_costs(ACTIONS, weights))
        found = oracle.argmin(weights, include=[0], exclude=[2])
        left = [each for each in ACTIONS if 0 in each and 2 not in each]
        assert (found.cost, found.optimal) == (pytest.approx(ranked_costs(left, weights)[0]), True)
    for marks in np.ndindex(*[2] * 5):
        assert problem.contains(np.flatnonzero(marks)) == BAG.contains(np.flatnonzero(marks))
    with pytest.raises(ck.InfeasibleError):
        oracle.argmin(np.ones(5), include=[0, 1])


def test_a_heuristic_claims_no_optimum_and_ranks_in_order():
    oracle = ck.make_oracle(ck.from_function(greedily, BAG.labels))
    ranked = oracle.k_best([-7.5, -6, -3.5, -1, -0.1], 4)
    assert not oracle.guarantee.exact
    assert not any(each.optimal for each in ranked)
    assert [each.cost for each in ranked] == sorted(each.cost for each in ranked)


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        (["a"], ck.InfeasibleError, "As far as its function finds.*without \\['a'\\]"),
        (None, ck.InfeasibleError, "no feasible action"),
        (["z"], ck.BackendError, "must return the chosen labels.*'z'"),
        (["b", "b"], ck.BackendError, "'b' twice"),
        ("b", ck.BackendError, "list of labels"),
    ],
)
def test_a_wrong_answer_never_reaches_the_caller(answer, error, message):
    with pytest.raises(error, match=message):
        ck.make_oracle(ck.from_function(lambda costs: answer, ["a", "b"])).argmin([1, 2], exclude=[0])


def test_a_routine_that_takes_no_negative_cost_learns_and_is_given_again_on_opening(tmp_path):
    edges = list(nx.grid_2d_graph(3, 3).edges)

    def route(costs):
        assert costs.min() >= 0
        graph = nx.DiGraph((*edge, {"weight": cost}) for edge, cost in zip(edges, costs, strict=True))
        return list(nx.utils.pairwise(nx.dijkstra_path(graph, (0, 0), (2, 2))))

    means, oracle = np.full(12, 0.7), ck.make_oracle(ck.from_function(route, edges), outcomes=ck.Losses())
    best = oracle.argmin(np.random.default_rng(0).random(12)).action
    means[best] = 0.2
    learner = ck.auto_learner(oracle, seed=0)
    ck.simulate(learner, ck.Bernoulli(means), 200, seed=0)
    assert learner.recommend() == oracle.labels.take(best)
    assert edges[best[0]] not in learner.ask(exclude=[edges[best[0]]]).items
    ck.save(learner, tmp_path / "route")
    with pytest.raises(ck.InputError, match="pass it as oracle="):
        ck.load(tmp_path / "route")
    assert ck.load(tmp_path / "route", oracle=oracle).ask() == learner.ask()


@pytest.mark.parametrize("best", [None, [0], 0.9])
def test_regret_is_against_a_reference_that_may_be_beaten(best):
    # It takes the first element unless that looks far worse, so a learner that tries the second does better.
    problem = ck.from_function(lambda costs: [int(costs[0] > costs[1] + 0.85)], 2)
    learner = ck.Thompson(ck.make_oracle(problem, outcomes=ck.Losses()), prior=([1, 0], 1e-6), seed=0)
    run = ck.simulate(learner, ck.Bernoulli([0.9, 0.1]), 20, seed=0, best=best, keep=True)
    assert run.final_regret == pytest.approx(-0.8 * np.sum(run.actions))
    assert run.final_regret < 0
    assert "may be beaten" in run.benchmark


def test_explain_never_calls_a_worse_action_the_best():
    # This heuristic overlooks the first element unless that pays.
    problem = ck.from_function(lambda costs: [0 if costs[0] < 0 else 1 + int(costs[1:].argmin())], 3)
    learner = ck.Thompson(ck.make_oracle(problem, outcomes=ck.Losses()), seed=0)
    learner.observe([[0], [1], [2]] * 2, [0.1, 0.5, 0.9] * 2, counts=100)
    found = learner.explain(learner.ask(costs={0: -5}))
    assert (found.items, found.best, found.runner_up) == ([0], [0], [1])
