"""Regret under rules, against linear programs over all the actions."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.optimize import linprog
from scipy.sparse import csr_array

from cpmkit.experiments._mixtures import best_mixtures

ACTIONS = np.array([np.isin(range(5), each) for each in combinations(range(5), 2)], dtype=float)


def least_mean_loss(losses, shares, rows, most):
    """Mix all actions, for each kind of round."""
    return linprog(
        (losses @ ACTIONS.T).ravel(),
        np.tile(rows @ ACTIONS.T, len(shares)),
        most,
        block_diag(*[np.ones(len(ACTIONS))] * len(shares)),
        shares,
    ).fun


def generated(losses, shares, rows, most):
    start = [np.array([0, 1])] * len(shares)
    return best_mixtures(losses, shares, csr_array(rows), most, start, lambda kind, weights: np.argsort(weights)[:2])


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 3), st.sampled_from([1e-6, 1, 1e6]))
def test_column_generation_finds_the_best_mixture_in_any_units(seed, kinds, rules, unit):
    rng = np.random.default_rng(seed)
    losses, rows, shares = rng.normal(size=(kinds, 5)), rng.normal(size=(rules, 5)), rng.dirichlet(np.ones(kinds))
    most = rows @ (rng.dirichlet(np.ones(len(ACTIONS))) @ ACTIONS)
    mixtures = generated(losses * unit, shares, rows / unit, most / unit)
    assert (rows @ (shares @ mixtures) <= most + 1e-6).all()
    assert shares @ (losses * mixtures).sum(axis=1) == pytest.approx(
        least_mean_loss(losses, shares, rows, most), abs=1e-6
    )


def test_a_row_that_cannot_be_kept_gives_way_as_little_as_it_can():
    (mixture,) = generated(np.array([[0.0, 1, 2, 3, 4]]), np.ones(1), -np.eye(5)[[4]], np.array([-1.5]))
    assert mixture == pytest.approx([1, 0, 0, 0, 1])
