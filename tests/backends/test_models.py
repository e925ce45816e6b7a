"""Users' own models, on every backend. The pulp environments of tox run those with "pulp" in their names."""

import pickle

import numpy as np
import pulp
import pytest
from mixed_models import LEARNT, Mixed
from ortools.linear_solver import pywraplp
from ortools.sat.python import cp_model

import cpmkit as ck

BACKENDS = ["scipy", "ortools", "pulp"]
ROUTES = [(library, backend) for library in ("pulp", "pywraplp", "cp_sat") for backend in BACKENDS]


def built(library, seed):
    mixed = Mixed.drawn(seed, whole=library.startswith("cp_sat"))
    made = mixed.in_cp_sat(linear=False) if library == "cp_sat_general" else getattr(mixed, f"in_{library}")()
    return mixed, ck.from_model(*made)


def totals(known, weights, keep=lambda action: True):
    return sorted(weights[list(action)].sum() + cost for action, cost in known.items() if keep(action))


@pytest.mark.parametrize(("library", "backend"), [*ROUTES, ("cp_sat_general", "auto")])
def test_solves_agree_with_brute_force(library, backend):
    for seed in range(4):
        mixed, problem = built(library, seed)
        known, rng = mixed.known_costs(), np.random.default_rng(seed)
        oracle, weights = ck.make_oracle(problem, backend=backend), rng.normal(size=LEARNT) * 10.0 ** (seed - 2)
        ranked = oracle.k_best(weights, 4)
        assert [each.cost for each in ranked] == pytest.approx(totals(known, weights)[:4], abs=1e-6)
        assert len({tuple(each.action) for each in ranked}) == len(ranked)
        assert all(each.optimal for each in ranked)

        pin, ban = rng.permutation(LEARNT)[:2]
        if left := totals(known, weights, lambda action: pin in action and ban not in action):  # noqa: B023
            assert oracle.argmin(weights, include=[pin], exclude=[ban]).cost == pytest.approx(left[0], abs=1e-6)
        else:
            with pytest.raises(ck.InfeasibleError):
                oracle.argmin(weights, include=[pin], exclude=[ban])

        most = min(map(len, known)) + 1
        limited = ck.make_oracle(problem.subject_to(1, at_most=most), backend=backend)
        expected = totals(known, weights - 2, lambda action: len(action) <= most)[0]  # noqa: B023
        assert limited.argmin(weights - 2).cost == pytest.approx(expected, abs=1e-6)
        if left := totals(known, weights, lambda action: ban not in action):  # noqa: B023
            never = np.where(np.arange(LEARNT) == ban, 1e15, weights)
            assert oracle.argmin(never).cost == pytest.approx(left[0], abs=1e-6)


@pytest.mark.parametrize("library", ["pulp", "pywraplp", "cp_sat", "cp_sat_general"])
@pytest.mark.parametrize("seed", [4, 5])
def test_actions_and_their_completions_agree_with_brute_force(library, seed):
    mixed, problem = built(library, seed)
    known, oracle = mixed.known_costs(), ck.make_oracle(problem, outcomes=ck.Rewards())
    for action in (tuple(np.flatnonzero(each).tolist()) for each in np.ndindex(*[2] * LEARNT)):
        assert problem.contains(action) == (action in known)
    for action in list(known)[:4]:
        plan = problem.complete(action)
        assert plan.objective == pytest.approx(-known[action] if mixed.maximise else known[action], abs=1e-6)
        assert plan.values["level"] in (-1, 0, 1, 2)
        assert oracle.value(action, np.ones(LEARNT)) == pytest.approx(len(action) - known[action], abs=1e-6)
    best = oracle.best(np.ones(LEARNT))[0]
    assert best.cost == pytest.approx(max(len(action) - cost for action, cost in known.items()), abs=1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_ties_in_a_pulp_model_fall_as_after_a_reload(backend, tmp_path):
    model = pulp.LpProblem("rota")
    works = {(who, day): model.add_variable(f"w{who}_{day}", cat="Binary") for who in range(4) for day in range(5)}
    overtime = [model.add_variable(f"overtime{who}", 0) for who in range(4)]
    model += pulp.lpSum(overtime)
    for day in range(5):
        model += pulp.lpSum(works[who, day] for who in range(4)) == 2
    for who in range(4):
        model += 2 * pulp.lpSum(works[who, day] for day in range(5)) - overtime[who] <= 5
    used = ck.make_oracle(ck.from_model(model, works), backend=backend, outcomes=ck.Losses())
    ck.save(ck.Thompson(used), tmp_path / "rota")
    rng = np.random.default_rng(0)
    for weights in [np.zeros(20), *rng.integers(0, 3, (4, 20)), *rng.random((3, 20))]:
        used.argmin(rng.random(20), exclude=[3])
        assert used.argmin(weights).action.tolist() == ck.load(tmp_path / "rota").oracle.argmin(weights).action.tolist()
    assert b"pulp.pulp" not in pickle.dumps(used)


def test_a_pulp_model_is_copied_and_not_changed():
    model, variables = Mixed.drawn(0).in_pulp()
    before, problem = str(model), ck.from_model(model, variables)
    best = ck.make_oracle(problem).argmin(np.ones(LEARNT))
    assert (str(model), variables[0].varValue) == (before, None)
    model += pulp.lpSum(variables.values()) >= 9
    assert ck.make_oracle(problem).argmin(np.ones(LEARNT)) == best


def test_pulp_variables_are_labelled_as_they_are_given():
    model = pulp.LpProblem()
    grid = {who: {day: model.add_variable(f"{who}{day}", cat="Binary") for day in (1, 2)} for who in "ab"}
    rows = [list(each.values()) for each in grid.values()]
    model += pulp.lpSum(rows) == 1
    assert list(ck.from_model(model, grid).labels) == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]
    assert list(ck.from_model(model, rows).labels) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert list(ck.from_model(model, rows[1]).labels) == ["b1", "b2"]


def test_a_pulp_variable_that_is_fixed_stays_so():
    model = pulp.LpProblem()
    x = [model.add_variable(name, low, high, "Integer") for name, low, high in (("a", 1, 1), ("b", 0, 0), ("c", 0, 1))]
    model += pulp.lpSum(x) <= 3
    oracle = ck.make_oracle(ck.from_model(model, x))
    assert oracle.argmin([1, -1, -1]).action.tolist() == [0, 2]
    with pytest.raises(ck.InfeasibleError):
        oracle.argmin([1, 1, 1], include=[1])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_big_m_in_a_pulp_model_does_not_hide_a_fixed_charge(backend):
    model = pulp.LpProblem()
    opened = [model.add_variable(f"open{each}", cat="Binary") for each in range(2)]
    flows, bought = [model.add_variable(f"flow{each}", 0) for each in range(2)], model.add_variable("bought", 0)
    model += 10 * bought + flows[0]
    model += pulp.lpSum(flows) + bought >= 1
    for flow, is_open in zip(flows, opened, strict=True):
        model += flow <= 1e8 * is_open
    found = ck.make_oracle(ck.from_model(model, opened), backend=backend).argmin([2, 4])
    assert (found.action.tolist(), found.cost, found.optimal) == ([0], pytest.approx(3), True)


def test_faults_of_a_pulp_model_are_named():
    model, other = pulp.LpProblem("plant"), pulp.LpProblem("other")
    stranger = other.add_variable("on", cat="Binary")
    on, load = model.add_variable("on", cat="Binary"), model.add_variable("load", 0)
    model += load >= on, "supply"
    for variables, message in [
        ([on, load], "'load' is not binary, but continuous from 0 to inf"),
        ({"x": stranger}, "'on', given for 'x', is not a variable of this model"),
        ({"x": 1 - on}, "given for 'x', is not a variable"),
        ({"x": on, "y": on}, "'on' is listed twice"),
        ([], "empty"),
        (on, "must be a list"),
    ]:
        with pytest.raises(ck.InputError, match=message):
            ck.from_model(model, variables)
    model.setObjective(-1 * load)
    with pytest.raises(ck.InputError, match=r"'plant' is unbounded.*\['load'\]"):
        ck.from_model(model, [on])
    model += load <= on - 1, "ceiling"
    with pytest.raises(ck.InfeasibleError, match=r"'plant' is infeasible.*\['supply', 'ceiling'\]"):
        ck.from_model(model, [on])
    with pytest.raises(ck.InputError, match="cannot read a str"):
        ck.from_model("plant.lp", [on])


def test_variables_of_another_ortools_model_are_refused():
    solvers = [pywraplp.Solver.CreateSolver("SCIP") for _ in range(2)]
    models = [cp_model.CpModel() for _ in range(2)]
    theirs, ours = [each.BoolVar("a") for each in solvers], [each.new_bool_var("a") for each in models]
    for model, variable in ((solvers[0], theirs[1]), (models[0], ours[1]), (models[0], ~ours[0])):
        with pytest.raises(ck.InputError, match="not a variable of this model"):
            ck.from_model(model, [variable])


def test_a_cp_sat_model_keeps_its_intervals_and_tables(tmp_path):
    """Two of three jobs on one machine, but not the first two together. Each hour until the last ends costs 1."""
    model, hours = cp_model.CpModel(), [2, 3, 6]
    end, runs = model.new_int_var(0, 20, "end"), {job: model.new_bool_var(job) for job in "abc"}
    slots = []
    for (job, run), length in zip(runs.items(), hours, strict=True):
        start = model.new_int_var(0, 20, f"start {job}")
        slots.append(model.new_optional_fixed_size_interval_var(start, length, run, ""))
        model.add(end >= start + length).only_enforce_if(run)
    model.add_no_overlap(slots)
    model.add_forbidden_assignments([runs["a"], runs["b"]], [(1, 1)])
    model.add_bool_or([~runs["a"], ~runs["b"], ~runs["c"]])
    model.add(sum(runs.values()) == 2)
    model.minimize(end + 1)
    before, problem = str(model.proto), ck.from_model(model, runs)
    ck.save(ck.Thompson(ck.make_oracle(problem, outcomes=ck.Losses())), tmp_path / "jobs")
    oracle = ck.load(tmp_path / "jobs").oracle
    assert [(each.action.tolist(), each.cost) for each in oracle.k_best([0.5, 0, 0], 5)] == [
        ([0, 2], 9.5),
        ([1, 2], 10),
    ]
    assert (oracle.backend, problem.complete(["b", "c"]).values["end"], str(model.proto)) == ("ortools", 9, before)
    with pytest.raises(ck.InputError, match=r"can take it: ortools\.$"):
        ck.make_oracle(problem, backend="pulp")


@pytest.mark.parametrize("backend", ["ortools", "pulp"])
def test_a_formulations_columns_may_cost_and_be_unbounded(backend):
    class Overtime(ck.TopK):
        def formulation(self):
            model = super().formulation()
            model.add([0, 1, 2, *model.add_columns(1, upper=None, cost=0.5)], [9, 8, 1, -1], upper=10)
            return model

    ranked = ck.make_oracle(Overtime(3, 2), backend=backend).k_best([0, 1, 4], 3)
    assert [(each.action.tolist(), each.cost) for each in ranked] == [([0, 2], 4), ([0, 1], 4.5), ([1, 2], 5)]


def test_a_solver_that_would_pass_over_the_objective_is_refused():
    class Blind(ck.Backend):
        name = "blind"

        def supports(self, problem):
            return True

        def build(self, problem):
            return type("Blind", (ck.Solver,), {"argmin": None})(problem)

    with pytest.raises(ck.InputError, match="cannot count the known objective"):
        ck.make_oracle(built("cp_sat", 0)[1], backend=Blind())


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_live_relaxation_answers_as_brute_force_does_round_after_round(backend):
    """Depots and customers: the relaxation is often whole, and else needs a few branches."""
    rng, model = np.random.default_rng(1), pulp.LpProblem()
    rents, opened = rng.uniform(0.5, 1, 5), [model.add_variable(f"open{depot}", cat="Binary") for depot in range(5)]
    serves = {pair: model.add_variable(f"serves{pair}", cat="Binary") for pair in np.ndindex(5, 8)}
    model += pulp.lpDot(rents.tolist(), opened)
    for customer in range(8):
        model += pulp.lpSum(serves[depot, customer] for depot in range(5)) == 1
    for (depot, _), used in serves.items():
        model += used <= opened[depot]
    oracle = ck.make_oracle(ck.from_model(model, serves), backend=backend)
    for costs in rng.random((40, 5, 8)).round() + 0.1 * rng.random((40, 5, 8)):
        choices = (np.flatnonzero(each) for each in np.ndindex(*[2] * 5) if any(each))
        best = min(rents[each].sum() + costs[each].min(axis=0).sum() for each in choices)
        assert oracle.argmin(costs.ravel()).cost == pytest.approx(best)
