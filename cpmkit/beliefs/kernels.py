"""The per-round arithmetic of the beliefs. Import late."""

import math

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.compiled import compiled
from cpmkit.learners.ziggurat import fill_normals as fill_normals

# An element's variance counts the pooled one as this many observations of its own.
_POOLED = 2.0
# It also allows for one more jump as wide as any that it has made. If it has never varied, the widest of any element
# counts, or else the whole range: a click after a thousand views. A jump adds this share of its square to the squares.
_SURPRISE = 0.5
_LARGEST_NOISE = 0.25
# In an ordinary draw, the prior's variance is this many times that among the elements' averages.
_REACH = 1.5
# The largest variance that a range allows, as a multiple of the default prior's.
_WIDEST = 3.0
# A draw that is cut off keeps this share of its excess, so that ties at the cut are broken fairly.
_KEPT_EXCESS = 1e-6


@compiled
def tally(evidence: Floats, elements: Indices, values: Floats, weight: float) -> None:
    """Add values to `evidence`, whose rows are each element's weight, average, sum of squares, least and greatest."""
    if weight <= 0.0:
        return
    for row, element in enumerate(elements):
        before = evidence[0, element]
        share = weight / (before + weight)
        step = values[row] - evidence[1, element]
        evidence[0, element] = before + weight
        evidence[1, element] += share * step
        evidence[2, element] += before * share * step * step
        evidence[3, element] = min(evidence[3, element], values[row]) if before else values[row]
        evidence[4, element] = max(evidence[4, element], values[row]) if before else values[row]


@compiled
def tally_weighted(evidence: Floats, elements: Indices, values: Floats, weights: Floats) -> None:
    """Like `tally`, with a weight for each value."""
    for row in range(len(elements)):
        tally(evidence, elements[row : row + 1], values[row : row + 1], weights[row])


@compiled
def independent_posterior(evidence: Floats, assumed: Floats, informed: bool, noise_known: bool, caution: int) -> Floats:
    """Return three rows: each element's posterior mean, posterior standard deviation and noise variance.

    `assumed` has the rows prior mean, prior variance, width, its inverse (0 where the width is), and the least and
    greatest possible mean. With `caution` 1 no element's noise is below the pooled level, and with 2 none is below the
    largest that its range allows.
    """
    weight, average, squares, least, greatest = evidence[0], evidence[1], evidence[2], evidence[3], evidence[4]
    prior_mean, prior_variance, width, inverse_width = assumed[0], assumed[1], assumed[2], assumed[3]
    dim = len(weight)
    scatter = freedom = offset = distance = seen = untried = widest = 0.0
    for i in range(dim):
        if weight[i] > 0.0 and width[i] > 0.0:
            scatter += squares[i] * inverse_width[i] ** 2
            freedom += max(weight[i] - 1.0, 0.0)
            presence, away = min(weight[i], 1.0), (average[i] - prior_mean[i]) * inverse_width[i]
            offset += presence * away
            distance += presence * away**2
            seen += presence
            widest = max(widest, (greatest[i] - least[i]) * inverse_width[i])
        elif width[i] > 0.0:
            untried += 1.0
    pooled = (scatter + 1.0 / (2.0 + freedom)) / (2.0 + freedom)
    if widest == 0.0:
        widest = 1.0
    floor = 0.0 if caution == 0 else pooled if caution == 1 else max(pooled, _LARGEST_NOISE)
    # The default prior, of variance 1/12 in widths, follows the elements seen so far. Otherwise, where they are all
    # better than it expects, the rest would go untried.
    shift = 0.0 if informed else offset / (seen + 2.0)
    if informed:
        widening = 1.0
    elif caution == 1:
        # Exploring should reach as far as elements have been seen to differ, however wide their ranges are.
        widening = _REACH * (12.0 * (distance - offset**2 / max(seen, 1.0)) + 2.0) / (seen + 2.0)
    else:
        widening = max(1.0, 12.0 * (distance - shift * offset - _LARGEST_NOISE * seen) / (seen + 1.0))
    # The fewer elements are still untried, the less it costs to try them all: a newcomer soon gets its turn.
    hopeful = caution == 1 and not informed
    for_untried = max(widening, min(widening * (1.0 + seen / max(untried, 1.0)), _WIDEST)) if hopeful else widening
    result = np.empty((3, dim))
    mean, sd, noise = result[0], result[1], result[2]
    for i in range(dim):
        width2 = width[i] ** 2
        jump2 = (greatest[i] - least[i]) ** 2 if greatest[i] > least[i] else widest**2 * width2
        learnt = (squares[i] + _POOLED * pooled * width2 + _SURPRISE * jump2) / (max(weight[i] - 1.0, 0.0) + _POOLED)
        variance = width2 if noise_known else max(learnt, floor * width2)
        prior = (widening if weight[i] > 0.0 else for_untried) * prior_variance[i]
        kept = (variance + 1e-300) / (variance + 1e-300 + weight[i] * prior)
        mean[i] = average[i] + kept * (prior_mean[i] + shift * width[i] - average[i])
        sd[i] = math.sqrt(kept * prior)
        noise[i] = variance
    return result


@compiled
def independent_draw(
    evidence: Floats,
    assumed: Floats,
    informed: bool,
    noise_known: bool,
    normals: Floats,
    spread: float,
    hope: float,
    shift: float,
    least: float,
    wary: bool,
) -> None:
    """Turn standard normals into a draw, in place. The last arguments are a `Boldness`."""
    # An element that began unluckily looks steadier than it is, which the pooled noise makes up for.
    posterior = independent_posterior(evidence, assumed, informed, noise_known, 2 if wary else 1)
    mean, sd, limit = posterior[0], posterior[1], assumed[5 if hope > 0.0 else 4]
    if hope == 0.0:
        for i in range(len(normals)):
            normals[i] = mean[i] + sd[i] * spread * normals[i]
        return
    for i in range(len(normals)):
        deviation = shift + spread * normals[i]
        drawn = mean[i] + hope * sd[i] * (deviation + (1.0 - _KEPT_EXCESS) * max(least - deviation, 0.0))
        normals[i] = drawn - hope * (1.0 - _KEPT_EXCESS) * max(hope * (drawn - limit[i]), 0.0)


@compiled
def add_rows(gram: Floats, factor: Floats, scale: Floats, rows: Floats) -> None:
    """Add each row's outer product to `gram`, and rotate `scale` times the row into the triangular `factor`.

    The last column of all three holds the observed value. A factor without rows is left alone.
    """
    rest = np.empty(len(scale))
    for number in range(len(rows)):
        row = rows[number]
        for i in range(len(row)):
            rest[i] = row[i] * scale[i]
            if row[i] != 0.0:
                entry, target = row[i], gram[i]
                for j in range(len(row)):
                    target[j] += entry * row[j]
        for i in range(len(factor)):
            if rest[i] != 0.0:
                upper, lower = factor[i, i:], rest[i:]
                length = math.sqrt(upper[0] ** 2 + lower[0] ** 2)
                cosine, sine = upper[0] / length, lower[0] / length
                for j in range(len(upper)):
                    above, below = upper[j], lower[j]
                    upper[j] = cosine * above + sine * below
                    lower[j] = cosine * below - sine * above


@compiled
def solve_upper(factor: Floats, right: Floats) -> Floats:
    """Solve R x = right, where R is `factor` without its last column."""
    size = len(factor)
    x = np.empty(size)
    for i in range(size - 1, -1, -1):
        known = np.dot(factor[i, i + 1 : size], x[i + 1 :]) if i + 1 < size else 0.0
        x[i] = (right[i] - known) / factor[i, i]
    return x


@compiled
def solve_lower(factor: Floats, rows: Floats) -> None:
    """Replace each row by the x that solves R' x = row."""
    size = len(factor)
    for i in range(size):
        coefficients = factor[i, i + 1 : size]
        for row in range(len(rows)):
            if rows[row, i] != 0.0:
                rows[row, i] /= factor[i, i]
                entry, later = rows[row, i], rows[row, i + 1 :]
                for j in range(len(later)):
                    later[j] -= entry * coefficients[j]


@compiled
def widest_sum(covariance: Floats, chosen: Indices) -> None:
    """Fill `chosen`, greedily and then by swaps, with elements whose sum has a large variance."""
    size, count = len(chosen), len(covariance)
    gain = np.empty(count)
    for i in range(count):
        gain[i] = covariance[i, i]
    for turn in range(2 * size):
        slot, best = turn % size, -1
        if turn >= size:
            for i in range(count):
                gain[i] -= 2.0 * covariance[chosen[slot], i]
        for i in range(count):
            if best < 0 or gain[i] > gain[best]:
                taken = False
                for other in range(min(turn, size)):
                    taken = taken or (other != slot and chosen[other] == i)
                if not taken:
                    best = i
        chosen[slot] = best
        for i in range(count):
            gain[i] += 2.0 * covariance[best, i]


@compiled
def solve_ridge(coefficients: Floats, elements: Indices, starts: Indices, right: Floats, tolerance: float) -> Floats:
    """Solve (I + A'A) x = right by conjugate gradients, for the compressed rows A."""
    diagonal = np.ones(len(right))
    for entry, element in enumerate(elements):
        diagonal[element] += coefficients[entry] ** 2
    x, residual = np.zeros(len(right)), right.copy()
    direction = residual / diagonal
    progress = np.dot(residual, direction)
    # No eigenvalue is below 1, so the residual bounds the error in posterior standard deviations.
    for _ in range(10 * len(right)):
        if np.dot(residual, residual) <= tolerance**2:
            break
        image = direction.copy()
        for row in range(len(starts) - 1):
            total = 0.0
            for entry in range(starts[row], starts[row + 1]):
                total += coefficients[entry] * direction[elements[entry]]
            for entry in range(starts[row], starts[row + 1]):
                image[elements[entry]] += coefficients[entry] * total
        step = progress / np.dot(direction, image)
        for i in range(len(x)):
            x[i] += step * direction[i]
            residual[i] -= step * image[i]
            image[i] = residual[i] / diagonal[i]
        before, progress = progress, np.dot(residual, image)
        for i in range(len(x)):
            direction[i] = image[i] + progress / before * direction[i]
    return x
