import numpy as np
import pytest
from scipy import stats

from cpmkit.learners.adversarial.ziggurat import _mixed, fill_exponentials


def drawn(count, seed=0, stream=0):
    out = np.empty(count)
    fill_exponentials(out, seed, stream)
    return out


def test_the_generator_is_splitmix64():
    assert _mixed(np.uint64(0x9E3779B97F4A7C15)) == 0xE220A8397B1DCDAF


def test_the_draws_are_exponential_in_the_body_and_in_the_tail():
    values = drawn(4_000_000)
    counts = np.bincount((stats.expon.cdf(values) * 2000).astype(int), minlength=2000)
    assert stats.chisquare(counts).pvalue > 1e-3
    tail = values[values > 7] - 7
    assert stats.binomtest(len(tail), len(values), np.exp(-7)).pvalue > 1e-3
    assert stats.kstest(tail, "expon").pvalue > 1e-3


@pytest.mark.parametrize(("seed", "stream"), [(1, 0), (0, 1), (2**63 - 1, 2**31)])
def test_other_seeds_and_streams_share_nothing(seed, stream):
    first, other = drawn(100_000), drawn(100_000, seed, stream)
    assert np.array_equal(first, drawn(100_000))
    assert not len(np.intersect1d(first, other))
    assert np.abs(np.corrcoef([first[1:], first[:-1], other[1:]]) - np.eye(3)).max() < 0.015
