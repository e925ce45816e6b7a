"""The filter against the one large Gaussian that the model describes, written out in full."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import cpmkit as ck
from cpmkit.beliefs.evidence import History
from cpmkit.beliefs.fit import _scores
from cpmkit.beliefs.model import Motion
from cpmkit.beliefs.predictive import Predictive
from cpmkit.beliefs.solver import Posterior

DIM, NOISE = 6, np.linspace(0.8, 1.2, 6)


def filtered(learner, motion, tied):
    """The posterior at the fitted variances and this motion, with nothing taken for wild."""
    belief = learner.belief
    fitted = belief.posterior
    shape = fitted.shape._replace(tied=np.arange(DIM if tied else 0), whole=True)
    posterior = Posterior(belief.layout, shape, replace(fitted.parameters, motion=motion), History())
    posterior.filter.settings["robust"] = False
    posterior.absorb(belief.evidence.in_order())
    return posterior


def kernel(posterior, one, other):
    """The prior covariance of all elements' means in two rounds, each a time, a raw context and a shift of features."""
    layout, design, columns, motion = (
        posterior.layout,
        posterior.design,
        posterior.filter.columns,
        posterior.parameters.motion,
    )
    size = sum(block.size for block in layout.blocks)
    loads = csr_array((design.loads, design.indices, design.starts), shape=(layout.units, size)).toarray()
    loads[:, 0] = design.level
    contexts, rows = [], []
    for _, raw, shift in (one, other):
        contexts.append((raw - columns["centre"] * raw[columns["given"].astype(int)]) * columns["scale"])
        rows.append(loads[:DIM] + (0 if shift is None else shift @ loads[DIM:-1]))
    together, gap = contexts[0] * contexts[1], abs(one[0] - other[0])
    effects = posterior.variances[:size].copy()
    for factor, start in enumerate(posterior.filter.factors["responses"][:size]):
        if start >= 0:
            effects[factor] += posterior.variances[start : start + len(together) - 1] @ together[1:]
    members = (loads[:DIM, 1 : layout.watched] != 0) * NOISE[:, None]
    staying = rows[0] * effects @ rows[1].T + np.diag(design.spread[:DIM] ** 2) * (columns["own"] @ together)
    drifting = (motion.own * np.diag(NOISE**2) + motion.groups * members @ members.T) * np.exp(-gap / motion.time)
    return staying + drifting + np.outer(NOISE, NOISE) * motion.level * np.exp(-gap / motion.level_time)


def played(seed, *, sums, features=False, contexts=False, shifts=True, rounds=12):
    rng, usual = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(DIM, 2))
    oracle = ck.make_oracle(ck.Matching(2, 3), outcomes=ck.Rewards(0, 4, out_of_range="accept"))
    learner, told = ck.Thompson(oracle, noise=NOISE, features=usual if features else None), []
    for age in range(rounds - 1, -1, -1):
        rows = np.eye(DIM)[rng.permutation(DIM)[:4]].reshape(2, 2, DIM)[:, : 1 + sums].sum(axis=1)
        context = {"heat": rng.normal(20, 5), "day": str(age % 2)} if contexts else None
        shift = rng.normal(size=(DIM, 2)) if features and shifts and age % 2 else None
        values, own = rng.normal(rows.sum(axis=1), 1), {} if shift is None else {"features": usual + shift}
        learner.observe(
            [oracle.labels.take(np.flatnonzero(row)) for row in rows], values, ages=age, context=context, **own
        )
        told.append((-age, context, shift, rows, values))
    return learner, told


def textbook(learner, posterior, told, coming):
    encode = learner.belief.columns.encode
    rounds = [(now, encode(context)[0], shift) for now, context, shift, _, _ in told]
    rows, values = [each[3] for each in told], np.concatenate([each[4] for each in told])
    noise = np.diag(NOISE**2) + posterior.parameters.motion.shock * np.outer(NOISE, NOISE)
    whole = np.block(
        [
            [
                a @ (kernel(posterior, one, other) + noise * (one is other)) @ b.T
                for other, b in zip(rounds, rows, strict=True)
            ]
            for one, a in zip(rounds, rows, strict=True)
        ]
    )
    across = np.hstack([kernel(posterior, coming, other) @ b.T for other, b in zip(rounds, rows, strict=True)])
    centre, gain = 4 * posterior.parameters.centre * np.ones(DIM), across @ np.linalg.inv(whole)
    return centre + gain @ (values - np.vstack(rows) @ centre), kernel(posterior, coming, coming) - gain @ across.T


def both(learner, told, motion, tied):
    posterior, (_, context, shift, _, _) = filtered(learner, motion, tied), told[0]
    coming = 1.0, learner.belief.columns.encode(context)[0], shift
    found = Predictive(posterior, coming[1], shift, 1.0)
    return (found.mean, np.array([found.covariance(each) for each in np.eye(DIM)])), textbook(
        learner, posterior, told, coming
    )


@given(seed=st.integers(0, 10**6), features=st.booleans(), contexts=st.booleans(), drift=st.sampled_from([0, 0.7]))
def test_elements_that_are_apart_are_solved_exactly_while_nothing_shared_moves(seed, features, contexts, drift):
    learner, told = played(seed, sums=False, features=features, contexts=contexts, shifts=False)
    found, expected = both(learner, told, Motion(own=drift, time=3.0), tied=False)
    assert np.vstack(found) == pytest.approx(np.vstack(expected), abs=1e-8)


@given(seed=st.integers(0, 10**6), features=st.booleans(), contexts=st.booleans())
def test_tied_elements_are_solved_exactly_whatever_moves(seed, features, contexts):
    learner, told = played(seed, sums=True, features=features, contexts=contexts)
    found, expected = both(learner, told, Motion(0.5, 0.7, 0.3, 0.9, 3.0, 8.0), tied=True)
    assert np.vstack(found) == pytest.approx(np.vstack(expected), abs=1e-8)


@pytest.mark.parametrize("motion", [Motion(shock=4.0), Motion(level=4.0, level_time=5.0)], ids=["shocks", "spells"])
@pytest.mark.parametrize("seed", range(3))
def test_the_common_error_stands_in_for_the_cross_terms(motion, seed):
    learner, told = played(seed, sums=False, rounds=80)
    (mean, covariance), (exact, its) = both(learner, told, motion, tied=False)
    assert covariance.sum() == pytest.approx(its.sum(), rel=0.3)
    assert abs((mean - exact).sum()) < 0.5 * its.sum() ** 0.5


def test_the_scores_are_standard_in_a_still_world_and_point_to_the_part_that_moves():
    def scores(seed, shock=0.0, own=0.0):
        rng, learner = np.random.default_rng(seed), ck.Thompson(oracle, noise=1)
        waves = own * np.sin(np.arange(100)[:, None] / 8 + rng.uniform(0, 2 * np.pi) + np.arange(4) * np.pi / 2)
        values = rng.normal(size=4) + waves + shock * rng.normal(size=(100, 1)) + rng.normal(size=(100, 4))
        learner.observe([[0], [1], [2], [3]] * 100, values.ravel(), ages=np.arange(100)[::-1].repeat(4))
        fitted = learner.belief.posterior
        still = Posterior(fitted.layout, fitted.shape, replace(fitted.parameters, motion=Motion()), History())
        still.absorb(log := learner.belief.evidence.in_order())
        return _scores(still, log)[:3]

    oracle = ck.make_oracle(ck.TopK(4, 4), outcomes=ck.Rewards(-9, 9, out_of_range="accept"))
    still = np.array([scores(seed) for seed in range(60)])
    assert np.abs(still.mean(axis=0)).max() < 0.5
    assert still.std(axis=0) == pytest.approx(1, abs=0.4)
    assert scores(0, shock=1).argmax() == 0
    assert scores(0, own=1).argmax() == 1
