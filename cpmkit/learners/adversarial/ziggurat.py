"""Exponential draws, faster than NumPy's: FPL's resampling would spend more time on those than on solving.

A saved FPL holds only a seed, so this stream is also part of the file format.
The ziggurat method (Marsaglia and Tsang, 2000) on the SplitMix64 generator (Steele, Lea and Flood, 2014).
"""

import math

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.compiled import compiled

_LAYERS = 256
_STEP = 0x9E3779B97F4A7C15


_TAIL = 7.69711747013105


def _layers() -> Floats:
    """Cover exp(-x) with layers of equal area. The lowest also stands for the area beyond the tail's start.

    Returns:
        Two rows: each layer's width, and the height at which it starts.
    """
    widths, heights = [_TAIL], [math.exp(-_TAIL)]
    area = _TAIL * heights[0] + math.exp(-_TAIL)
    while len(widths) < _LAYERS - 1:
        heights.append(heights[-1] + area / widths[-1])
        widths.append(-math.log(heights[-1]))
    return np.array([[area / heights[0], *widths, 0.0], [0.0, *heights, 1.0]])


_EXPONENTIAL = _layers()


def fill_exponentials(out: Floats, seed: int, stream: int) -> None:
    """Fill a contiguous array. The streams of one seed lie 2³² steps apart, so they do not overlap."""
    _fill_exponentials(out.reshape(-1), np.uint64((seed + (stream << 32) * _STEP) % 2**64))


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
    layers = _EXPONENTIAL
    while True:
        layer = np.int64(bits & np.uint64(_LAYERS - 1))
        value: float = _uniform(bits) * layers[0, layer]
        if value < layers[0, layer + 1]:
            return value
        bits = _mixed(bits + np.uint64(_STEP))
        if not layer:
            break
        height = layers[1, layer] + _uniform(bits) * (layers[1, layer + 1] - layers[1, layer])
        if height < math.exp(-value):
            return value
        bits = _mixed(bits + np.uint64(_STEP))
    return _TAIL - math.log1p(-_uniform(bits))


@compiled
def _fill_exponentials(out: Floats, state: np.uint64) -> None:
    # The draws that need more are listed without a branch, which would be mispredicted, and finished afterwards.
    unfinished, count, current = np.empty(len(out), np.uint32), np.uint64(0), state
    for place in range(len(out)):
        current += np.uint64(_STEP)
        bits = _mixed(current)
        layer = bits & np.uint64(_LAYERS - 1)
        out[place] = value = _uniform(bits) * _EXPONENTIAL[0, layer]
        unfinished[count] = place
        count += np.uint64(value >= _EXPONENTIAL[0, layer + np.uint64(1)])
    for place in unfinished[:count]:
        out[place] = _carefully(_mixed(state + np.uint64(place + 1) * np.uint64(_STEP)))
