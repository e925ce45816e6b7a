"""Exponential draws, faster than NumPy's: FPL's resampling would spend more time on those than on solving.

A saved FPL holds only a seed, so this stream is also part of the file format.
The ziggurat method (Marsaglia and Tsang, 2000) on the SplitMix64 generator (Steele, Lea and Flood, 2014).
"""

import math

import numpy as np
from numpy.typing import NDArray

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.compiled import compiled

_LAYERS, _STRETCH = 256, 2048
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
# Bits below these surely fall within their layer's inner rectangle, as all but one draw in fifty do.
_INNER = (np.maximum(_EXPONENTIAL[0, 1:] / _EXPONENTIAL[0, :-1] - 1e-9, 0) * 2.0**64).astype(np.uint64)
_STEPS = _EXPONENTIAL[0] * 2.0**-53


def fill_exponentials(out: Floats, seed: int, stream: int) -> None:
    """Fill a contiguous array. The streams of one seed lie 2³² steps apart, so they do not overlap."""
    room = np.empty(_STRETCH, np.uint64), np.empty(_STRETCH, np.int64)
    _fill_exponentials(out.reshape(-1), np.uint64((seed + (stream << 32) * _STEP) % 2**64), *room)


@compiled
def _mixed(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@compiled
def _uniform(bits: np.uint64) -> float:
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@compiled
def _fill_exponentials(out: Floats, state: np.uint64, words: NDArray[np.uint64], unfinished: Indices) -> None:
    """Draw a stretch at a time. Branches would be mispredicted, so the draws that need more are listed without one."""
    layers, step = _EXPONENTIAL, np.uint64(_STEP)
    for start in range(0, len(out), len(words)):
        values, count = out[start : start + len(words)], np.uint64(0)
        for place in range(len(values)):
            words[place] = _mixed(state + np.uint64(start + place + 1) * step)
        for place in range(len(values)):
            bits = words[place]
            layer = bits & np.uint64(_LAYERS - 1)
            values[place], unfinished[count] = np.int64(bits >> np.uint64(11)) * _STEPS[layer], place
            count += np.uint64(bits >= _INNER[layer])
        while count:
            listed, count = count, np.uint64(0)
            for place in unfinished[:listed]:
                layer, bits = np.int64(words[place] & np.uint64(_LAYERS - 1)), _mixed(words[place] + step)
                value = _uniform(words[place]) * layers[0, layer]
                height = layers[1, layer] + _uniform(bits) * (layers[1, layer + 1] - layers[1, layer])
                # The curve is exp(x) times the layer's floor, and 1 + x < exp(x) < 1 + x + x² settles nearly all.
                x, floor, beyond = layers[0, layer] - value, layers[1, layer], value - layers[0, layer + 1]
                low, high = floor * (1 - 1e-9 + x), floor * (1 + 1e-9 + x + x * x)
                again = (beyond >= 0) & (height > high)
                if min(beyond, height - low, high - height) >= 0:
                    again = height >= math.exp(-value)
                if layer == 0 and beyond >= 0:
                    value, again = _TAIL - math.log1p(-_uniform(bits)), False
                values[place] = value
                words[place], unfinished[count] = _mixed(bits + step), place
                count += np.uint64(again)
