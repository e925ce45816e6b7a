"""Exponential draws faster than NumPy's: resampling spends more time on them than on solving.

The ziggurat method (Marsaglia and Tsang, 2000) on the SplitMix64 generator (Steele, Lea and Flood, 2014).
"""

import math

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.compiled import compiled

_LAYERS = 256
_TAIL = 7.69711747013105
_STEP = 0x9E3779B97F4A7C15


def _layer_widths() -> Floats:
    """Cover the density with layers of equal area. The lowest is widened to stand for the tail too."""
    area = (_TAIL + 1) * math.exp(-_TAIL)
    widths = [_TAIL + 1, _TAIL]
    while len(widths) < _LAYERS:
        widths.append(-math.log(math.exp(-widths[-1]) + area / widths[-1]))
    return np.array([*widths, 0.0])


_WIDTHS = _layer_widths()
_HEIGHTS = np.exp(-_WIDTHS)


def fill_exponentials(out: Floats, seed: int, stream: int) -> None:
    """Fill a contiguous array. The streams of one seed lie 2³² steps apart, so they do not overlap."""
    _fill(out.reshape(-1), np.uint64((seed + (stream << 32) * _STEP) % 2**64))


@compiled
def _mixed(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@compiled
def _uniform(bits: np.uint64) -> float:
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@compiled
def _carefully(bits: np.uint64) -> float:
    """Finish a draw that fell outside its layer's inner rectangle, as about one in fifty does."""
    passed = 0.0
    while True:
        layer = np.int64(bits & np.uint64(_LAYERS - 1))
        value: float = _uniform(bits) * _WIDTHS[layer]
        if value < _WIDTHS[layer + 1]:
            return passed + value
        bits = _mixed(bits + np.uint64(_STEP))
        if not layer:
            # Beyond any point, an exponential starts afresh.
            passed += _TAIL
        elif _HEIGHTS[layer] + _uniform(bits) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer]) < math.exp(-value):
            return passed + value
        bits = _mixed(bits + np.uint64(_STEP))


@compiled
def _fill(out: Floats, state: np.uint64) -> None:
    for place in range(len(out)):
        state += np.uint64(_STEP)
        bits = _mixed(state)
        layer = bits & np.uint64(_LAYERS - 1)
        value = _uniform(bits) * _WIDTHS[layer]
        out[place] = value if value < _WIDTHS[layer + np.uint64(1)] else _carefully(bits)
