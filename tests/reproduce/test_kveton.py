"""CombUCB1 on a grid: figure 1c of Kveton, Wen, Ashkan and Szepesvári, AISTATS 2015."""

import numpy as np
import pytest

import cpmkit as ck

PUBLISHED = {
    (2, 0.8): 164, (2, 0.4): 316, (2, 0.2): 587,
    (3, 0.8): 374, (3, 0.4): 698, (3, 0.2): 1361,
    (4, 0.8): 651, (4, 0.4): 1261, (4, 0.2): 2301,
}  # fmt: skip


@pytest.mark.parametrize(
    ("m", "gap"), [pytest.param(*each, marks=pytest.mark.quick if each == (2, 0.4) else ()) for each in PUBLISHED]
)
def test_regret_is_within_a_tenth_of_the_published(m, gap):
    nodes = [(row, column) for row in range(m + 1) for column in range(m + 1)]
    edges = [((r, c), head) for r, c in nodes for head in ((r, c + 1), (r + 1, c)) if max(head) <= m]
    good = np.array([head[1] == 0 or tail[0] == m for tail, head in edges])
    oracle = ck.make_oracle(ck.Paths(edges, (0, 0), (m, m)), outcomes=ck.Rewards())
    coins = ck.Bernoulli(0.5 + np.where(good, gap, -gap) / 2)
    runs = [ck.simulate(ck.CombUCB(oracle, tuning="paper", seed=seed), coins, 100_000, seed=seed) for seed in range(3)]
    ours = np.mean([run.final_regret for run in runs])
    print(f"m={m} gap={gap}: {ours:.0f}, published {PUBLISHED[m, gap]}")
    assert ours == pytest.approx(PUBLISHED[m, gap], rel=0.1)
