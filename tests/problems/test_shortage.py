"""A matching with too few partners."""

import pickle
import re
from fractions import Fraction

import numpy as np
import pytest
from brute import all_actions
from hypothesis import given
from hypothesis import strategies as st

import cpmkit as ck

SKILLS = {"audio": "abc", "video": "cde", "legal": "fg", "text": "hi"}
CREW = ck.Matching(
    list(SKILLS),
    list("abcdefghi"),
    allowed=[(job, worker) for job, workers in SKILLS.items() for worker in workers],
    demand={"audio": 2, "video": 2, "legal": 2},
)


def away(workers):
    return [pair for worker in workers for pair in CREW.pairs(right=worker)]


@pytest.mark.parametrize("backend", ["native", "scipy", "ortools", "pulp"])
def test_the_error_says_how_many_are_missing_where(backend):
    with pytest.raises(ck.InfeasibleError) as caught:
        ck.make_oracle(CREW, backend=backend).argmin(np.ones(CREW.dim), exclude=CREW.index(away("aefgh")))
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert "missing: 2 of 2 for 'legal'; 1 of 4 for ['audio', 'video'] together. " in str(error)


@given(st.integers(0, 10**6))
def test_the_shortage_is_counted_and_spread_as_brute_force_would(seed):
    rng = np.random.default_rng(seed)
    lefts, rights = rng.integers(2, 5), rng.integers(2, 5)
    demand, capacity = rng.integers(1, 5, lefts), rng.integers(1, 3, rights)
    loose = ck.Matching(lefts, rights, demand=demand, capacity=capacity, partial=True)
    exclude = np.flatnonzero(rng.random(loose.dim) < 0.4)
    actions = [each for each in all_actions(loose) if set(exclude).isdisjoint(each.tolist())]
    include = actions[rng.integers(len(actions))][: seed % 3]
    counts = {tuple(np.bincount(loose.rows[each], minlength=lefts)) for each in actions if set(include) <= set(each)}
    if not (most := max(map(sum, counts))):
        return

    def shares(count):
        return sorted(Fraction(int(got), int(wanted)) for got, wanted in zip(count, demand, strict=True))

    spread = loose.spread_shortage(loose.labels.take(exclude), include=loose.labels.take(include))
    assert tuple(spread.demands) in counts
    assert (spread.demands.sum(), shares(spread.demands)) == (most, max(map(shares, counts)))

    # Spare partners, all of them absent, get any demand past the constructor.
    strict = ck.Matching(lefts, rights + 4, demand=demand, capacity=[*capacity, 4, 4, 4, 4])
    banned = strict.index([*loose.labels.take(exclude), *(pair for pair in strict.labels if pair[1] >= rights)])
    reason = strict.why_infeasible(strict.index(loose.labels.take(include)), banned)
    assert sum(map(int, re.findall(r"(\d+) of \d+ for", reason))) == demand.sum() - most


def test_a_demand_beyond_the_whole_crew_can_be_spread():
    crew = ck.Matching(["audio", "text"], 6)
    assert crew.spread_shortage(demand={"audio": 4, "text": 8}).demands.tolist() == [2, 4]


def test_what_cannot_be_spread_is_refused():
    with pytest.raises(ck.InfeasibleError, match="No left member"):
        CREW.spread_shortage(CREW.labels)
    with pytest.raises(ck.InfeasibleError, match="'c' is in 2 of the included pairs, but may have 1"):
        CREW.spread_shortage(include=away("c"))
    with pytest.raises(ck.UnsupportedError, match="rule of its own"):
        type("Picky", (ck.Matching,), {"allows": lambda self, elements: True})(2, 2).spread_shortage()
