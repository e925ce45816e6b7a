"""The per-round arithmetic of the beliefs. Import late."""

import math

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.compiled import compiled

# An element's variance counts the pooled one as this many observations of its own.
_POOLED = 2.0
# It also allows for one more jump as wide as any so far or, if it has never varied, as wide as its range: a click after
# a thousand views. Such a jump adds this share of its square to the sum of squares.
_SURPRISE = 0.5
_LARGEST_NOISE = 0.25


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

    `assumed` has the rows prior mean, prior variance, width and its inverse (0 where the width is). With `caution` 1 no
    element's noise is below the pooled level, and with 2 none is below the largest that its range allows.
    """
    weight, average, squares, least, greatest = evidence[0], evidence[1], evidence[2], evidence[3], evidence[4]
    prior_mean, prior_variance, width, inverse_width = assumed[0], assumed[1], assumed[2], assumed[3]
    dim = len(weight)
    scatter = freedom = offset = distance = seen = 0.0
    for i in range(dim):
        if weight[i] > 0.0 and width[i] > 0.0:
            scatter += squares[i] * inverse_width[i] ** 2
            freedom += max(weight[i] - 1.0, 0.0)
            presence, away = min(weight[i], 1.0), (average[i] - prior_mean[i]) * inverse_width[i]
            offset += presence * away
            distance += presence * away**2
            seen += presence
    pooled = (scatter + 1.0 / (2.0 + freedom)) / (2.0 + freedom)
    floor = 0.0 if caution == 0 else pooled if caution == 1 else max(pooled, _LARGEST_NOISE)
    # The default prior, of variance 1/12 in widths, follows the elements seen so far. Otherwise, where they are all
    # better than it expects, the rest would go untried.
    shift = 0.0 if informed else offset / (seen + 2.0)
    widening = 1.0 if informed else max(1.0, 12.0 * (distance - shift * offset - _LARGEST_NOISE * seen) / (seen + 1.0))
    result = np.empty((3, dim))
    mean, sd, noise = result[0], result[1], result[2]
    for i in range(dim):
        width2 = width[i] ** 2
        jump2 = (greatest[i] - least[i]) ** 2 if greatest[i] > least[i] else width2
        learnt = (squares[i] + _POOLED * pooled * width2 + _SURPRISE * jump2) / (max(weight[i] - 1.0, 0.0) + _POOLED)
        variance = width2 if noise_known else max(learnt, floor * width2)
        prior = widening * prior_variance[i]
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
    shift: float,
    least: float,
    most: float,
    wary: bool,
) -> None:
    """Turn standard normals into a draw, in place. The last arguments are a `Boldness`."""
    # An element that began unluckily looks steadier than it is, which the pooled noise makes up for.
    posterior = independent_posterior(evidence, assumed, informed, noise_known, 2 if wary else 1)
    mean, sd = posterior[0], posterior[1]
    for i in range(len(normals)):
        normals[i] = mean[i] + sd[i] * min(max(shift + spread * normals[i], least), most)


@compiled
def add_rows(gram: Floats, factor: Floats, scale: Floats, rows: Floats) -> None:
    """Add each row's outer product to `gram`, and rotate `scale` times the row into the triangular `factor`.

    The last column of all three holds the observed value. A factor without rows is left alone.
    """
    for row in rows:
        for i in range(len(row)):
            if row[i] != 0.0:
                entry, target = row[i], gram[i]
                for j in range(len(row)):
                    target[j] += entry * row[j]
        rest = row * scale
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
def solve_lower(factor: Floats, right: Floats) -> Floats:
    """Solve R' x = right."""
    size = len(factor)
    x = right.copy()
    for i in range(size):
        if x[i] != 0.0:
            x[i] /= factor[i, i]
            entry, later, coefficients = x[i], x[i + 1 :], factor[i, i + 1 : size]
            for j in range(len(later)):
                later[j] -= entry * coefficients[j]
    return x


@compiled
def widest_sum(factor: Floats, functions: Floats, size: int) -> Indices:
    """Pick `size` rows of `functions`, greedily and then by swaps, whose sum has a large posterior variance."""
    roots = np.empty_like(functions)
    for i in range(len(functions)):
        roots[i] = solve_lower(factor, functions[i])
    covariance = roots @ roots.T
    chosen = np.full(size, -1)
    with_rest = np.zeros(len(functions))
    for turn in range(2 * size):
        slot = turn % size
        if chosen[slot] >= 0:
            with_rest -= covariance[chosen[slot]]
            chosen[slot] = -1
        gain = np.diag(covariance) + 2.0 * with_rest
        for taken in chosen:
            if taken >= 0:
                gain[taken] = -np.inf
        chosen[slot] = gain.argmax()
        with_rest += covariance[chosen[slot]]
    return np.sort(chosen)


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
