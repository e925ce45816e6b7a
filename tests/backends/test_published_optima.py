"""The optima that others published. The data's README credits each instance."""

import numpy as np
import pandas as pd
import pytest

import cpmkit as ck

MILP = ["ortools", "pulp"]
ALL = ["native", "scipy", *MILP]


def numbers(path):
    return np.array(path.read_text().split(), dtype=float)


def least(problem, weights, backend):
    answer = ck.make_oracle(problem, backend=backend).argmin(weights)
    assert answer.optimal
    assert problem.contains(answer.action)
    return weights[answer.action].sum()


@pytest.mark.parametrize("backend", ALL)
def test_assign100(data, backend):
    assert least(ck.Matching(100, 100), numbers(data / "optima/assign100.txt")[1:], backend) == 305


@pytest.mark.parametrize("backend", ALL)
@pytest.mark.parametrize(
    ("name", "optimum"),
    [
        ("f5_l-d_kp_15_375", 481.069368),
        ("f8_l-d_kp_23_10000", 9767),
        ("knapPI_1_100_1000_1", 9147),
        ("knapPI_1_1000_1000_1", 54503),
    ],
)
def test_pisinger_knapsacks(data, name, optimum, backend):
    count, capacity, *rest = numbers(data / "optima" / name)
    values, sizes = np.reshape(rest[: 2 * int(count)], (-1, 2)).T
    assert -least(ck.Knapsack(sizes, capacity), -values, backend) == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize("backend", MILP)
def test_set_cover_scp41(data, backend):
    stream = iter(numbers(data / "optima/scp41.txt").astype(int))
    matrix = np.zeros((next(stream), next(stream)))
    costs = np.array([next(stream) for _ in matrix.T])
    for row in matrix:
        row[[next(stream) - 1 for _ in range(next(stream))]] = 1
    assert least(ck.BinaryProgram(matrix, 1, np.inf), costs, backend) == 429


@pytest.mark.parametrize("backend", MILP)
@pytest.mark.parametrize(("name", "optimum"), [("p0033", 3089), ("stein27", 18)])
def test_miplib(data, name, optimum, backend):
    instance = ck.read_mps(data / f"optima/{name}.mps.gz")
    assert least(instance.problem, instance.weights, backend) == optimum


@pytest.mark.parametrize("backend", ALL)
def test_best_crowd_worker_for_each_category(data, backend):
    accuracy = pd.read_csv(data / "crowd/answers.csv").pivot_table("correct", "category", "worker")
    problem = ck.Matching(list(accuracy.index), list(accuracy.columns))
    oracle = ck.make_oracle(problem, outcomes=ck.Rewards(0, 1), backend=backend)
    assert oracle.best(accuracy.to_numpy().ravel())[0].cost == pytest.approx(4.354461, abs=1e-6)
