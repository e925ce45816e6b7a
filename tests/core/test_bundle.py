"""Named arrays as one argument of a kernel."""

import copy
import pickle
from dataclasses import replace

import numba
import numpy as np
import pytest

from cpmkit.core.bundle import Bundle


class Pair(Bundle):
    totals: np.ndarray
    table: np.ndarray


@numba.njit(_nrt=False)
def add_rows(pair):
    for row in range(len(pair.table)):
        for column in range(pair.table.shape[1]):
            pair.totals[row] += pair.table[row, column]


@pytest.mark.parametrize(
    "table", [np.arange(12.0).reshape(3, 4), np.arange(24, dtype=np.int32).reshape(4, 6)[::-1, ::2].T]
)
def test_a_kernel_reads_and_writes_the_arrays_whatever_their_type_and_layout(table):
    add_rows((pair := Pair(np.ones(3), table)).handle)
    assert pair.totals.tolist() == (1 + table.sum(axis=1)).tolist()


@pytest.mark.parametrize(
    "copied",
    [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair)), lambda pair: replace(pair, totals=pair.totals + 0)],
)
def test_a_copy_of_one_that_a_kernel_has_seen_has_arrays_of_its_own(copied):
    add_rows((pair := Pair(np.zeros(2), np.eye(2))).handle)
    add_rows((other := copied(pair)).handle)
    assert (pair.totals.tolist(), other.totals.tolist()) == ([1, 1], [2, 2])


def test_a_read_only_array_is_not_written_to():
    (totals := np.zeros(2)).setflags(write=False)
    with pytest.raises(numba.TypingError):
        add_rows(Pair(totals, np.eye(2)).handle)
