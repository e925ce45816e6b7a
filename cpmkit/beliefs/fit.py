"""The one fit: learns how large each part is, and how fast it moves, by running the filter over the evidence again."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from cpmkit.beliefs import model
from cpmkit.beliefs.compression import by_row, selected
from cpmkit.beliefs.contexts import ContextColumns
from cpmkit.beliefs.design import Layout
from cpmkit.beliefs.evidence import Evidence, History
from cpmkit.beliefs.model import Motion, Parameters
from cpmkit.beliefs.records import DATED, SUMMARY, WATCH, Design, Records, RowArrays, kernels
from cpmkit.beliefs.solver import Posterior, Shape
from cpmkit.core.arrays import Floats, Indices

# The entries of the shared state that one value a round may tie together, and those of a published tuning.
MOST_TIED, MOST_LITERAL = 1500, 4000
# The products that a round may spend on the covariance of groups alone.
_FOR_GROUPS = 200_000
# The search for motion looks at this many terms, and ties this many units.
_SEARCHED, _SEARCH_TIES = 3000, 40
# A still part whose score is below this could hardly earn its place, and is not searched. The score says more, the more
# values it rests on: these are the limits for none, and for a whole search's.
_SUSPECT = 0.3, 1.6
_MOST_STEPS = 8
# Variances this close, as a ratio, give much the same posterior. The search moves by the second.
_SETTLED, _STEP = 1.3, 2.5
# The variance, in spans, that the ranges allow at most.
_LARGEST_VARIANCE = 0.25


class Fitted(NamedTuple):
    """A posterior, the rows in order as it filtered them, and where the next fit should start."""

    posterior: Posterior
    log: RowArrays
    advice: Parameters


def fit(
    layout: Layout, evidence: Evidence, shape: Shape, start: Parameters | None, conviction: float | None = None
) -> Fitted:
    """Return the posterior at the parameters that best explain the evidence, from `start` on. This changes nothing.

    A `conviction` scales the weight of what the model expects of each variance, and leaves the motion as it is.
    """
    log, history = evidence.in_order(), evidence.history
    parameters = _started(layout, log, history, start)
    if not len(log.rows):
        # Nothing is added to a user's prior until there are data.
        silent = {block.name: 1e-20 for block in layout.blocks if layout.own.stated and block.name != "features"}
        return Fitted(Posterior(layout, shape, replace(parameters, variances=silent), history), log, parameters)
    searches = parameters.varied and not layout.assumed.literal and conviction is None
    posterior = None
    for step in range(_MOST_STEPS):
        earlier, posterior = posterior, Posterior(layout, shape, parameters, history)
        posterior.absorb(log, earlier)
        better = _with_noise(posterior, log, _with_variances(posterior, conviction or 1.0), evidence.tally)
        # The next fit goes on from here, so a costly one need not come to rest.
        hurried = posterior.is_costly and start is not None and conviction is None and len(log.units) > _SEARCHED / 10
        if searches and (_alike(better, parameters) or step == 2 or hurried):
            better, searches = _with_motion(posterior, log, better), False
        if hurried or (_alike(better, parameters) and (step or posterior.noise_ratios.max() < _STEP)):
            break
        parameters = better
    assert posterior is not None
    posterior.parameters = _with_play(posterior)
    return Fitted(posterior, log, better)


def shape_for(layout: Layout, evidence: Evidence, columns: ContextColumns, *, per_round: int, sums: bool) -> Shape:
    """Tie the units that sums involve, or as many of the most seen as rounds of so many values can afford.

    If rounds will show `sums`, those that none has involved yet are tied too.
    """
    log = evidence.rows
    design, width, literal = layout.design(evidence.departed), len(columns), layout.assumed.literal
    shared = sum(block.size * (width if block.responds else 1) for block in layout.blocks)
    most = MOST_LITERAL if literal else MOST_TIED
    tied, room = np.zeros(0, np.int64), int(most / (1 if literal else per_round) ** 0.5) // width * (shared <= most)
    if sums or evidence.has_sums:
        has_own = design.spread > 0
        terms = has_own[log.units]
        seen = np.bincount(log.units[terms & np.repeat(np.diff(log.starts) > 1, np.diff(log.starts))], minlength=1)
        tied = np.flatnonzero(has_own)
        if not sums or len(tied) > room:
            tied = np.sort(np.argsort(-seen, kind="stable")[: min(np.count_nonzero(seen), room)])
    only_groups = shared == layout.watched and not literal
    whole = len(tied) > 0 or (shared**2 * per_round <= _FOR_GROUPS if only_groups else shared <= most)
    return Shape(columns.standardised(log, layout.dim), columns.families(), evidence.departed, tied, bool(whole))


def _started(layout: Layout, log: RowArrays, history: History, start: Parameters | None) -> Parameters:
    """Return the last parameters, on the scale that the values now show."""
    assumed, design = layout.assumed, layout.design(int(max(log.units.max(initial=0) + 1 - layout.units, 0)))
    recent = np.flatnonzero(log.rows["kind"] != SUMMARY)
    centre, variance = history.centre, history.variance
    count = float(np.median(log.rows["count"][recent])) if len(recent) else start.count if start else 1.0
    if len(recent) > history.values * bool(variance):
        centre, variance = scale_of(design, assumed.span, selected(log, recent))
    elif not history.values:
        centre = float(((assumed.low + assumed.high) / 2 - design.offset[: layout.dim]).sum() / assumed.span.sum())
    varied = variance > 1e-24 * centre**2
    variance = variance if varied else _LARGEST_VARIANCE
    if assumed.noise_known:
        variance = max(variance, (assumed.width**2).sum() / (assumed.span**2).sum() / count)
    if assumed.one_hot:
        # A few equal signals look like no noise at all. Where no more come unless they are bought, that would end it.
        varied, variance = False, 1 / layout.dim
    if start is None or not (history.values or start.variances):
        start = Parameters(centre=centre, variance=variance, varied=varied, noise=history.noise or variance * count)
        if not layout.free_level and not assumed.literal and len(recent):
            # Coming from below, the data would look like so many wild values.
            stated = (assumed.span**2).sum() / (design.spread[: layout.dim] ** 2).sum() if layout.own.stated else 0.0
            wide = max((centre**2 + varied * variance) * stated, 1.0)
            start = replace(start, variances={"own": wide, "level": wide})
    noise = 1.0 if assumed.noise_known else start.noise * (1.0 if start.varied else variance / start.variance)
    return replace(start, centre=centre, variance=variance, varied=varied, noise=noise, count=count)


def scale_of(design: Design, span: Floats, log: RowArrays) -> tuple[float, float]:
    """Return the typical value and the variance about it, without wild ones. Each element counts once."""
    if len(rows := np.flatnonzero(by_row(log, 1 * (log.units < len(span))))) < len(log.rows):
        return scale_of(design, span, selected(log, rows)) if len(rows) else (0.0, 0.0)
    loads, spans = log.loads[:, 0], np.append(span, 0.0)[np.minimum(log.units, len(span))]
    levers, squares = by_row(log, loads * spans), by_row(log, (loads * spans) ** 2) + 1e-300
    values = (log.rows["value"] - by_row(log, loads * design.offset[log.units])) / np.sqrt(squares)
    levers, weights = levers / np.sqrt(squares), np.diff(log.starts) / by_row(log, np.bincount(log.units)[log.units])
    # Rows such as differences say nothing of the level.
    shows = np.abs(levers) > 1e-6
    centre = float(np.median(values[shows] / levers[shows])) if shows.any() else 0.0
    away = values - centre * levers
    if len(moved := np.abs(away[np.abs(away) > 1e-12 * abs(centre)])):
        moved.sort()
        limit = max(2 * model.WILD * moved[(len(moved) - 1) // 2], 2 * moved[max(len(moved) * 49 // 50 - 1, 0)])
        weights, away = weights * (np.abs(away) <= limit), away.clip(-limit, limit)
    step = float(weights @ (levers * away) / (weights @ levers**2 + 1e-300)) * bool(shows.any())
    freedom = weights.sum() - shows.any() * (weights @ weights) / weights.sum()
    return centre + step, float(weights @ (away - step * levers) ** 2 / freedom) if freedom > 1e-9 else 0.0


def _with_variances(posterior: Posterior, conviction: float) -> Parameters:
    """Take one step of MacKay's iteration."""
    f, parameters = posterior.filter, posterior.parameters
    squares, freedom, sharing = np.zeros((3, len(f.columns)))
    kernels().own_evidence(f.handle, squares, freedom, sharing)
    left = f.covariance.diagonal() if posterior.shape.whole else f.covariance[0]
    determined, variances = np.maximum(1 - left / (posterior.variances + 1e-300), 0), {}
    # What the shared effects take of each element's evidence is not left for its own part.
    taken = determined[: len(f.factors) - len(posterior.shape.tied)].sum()
    freedom *= np.maximum(1 - taken / np.maximum(sharing, 1), 0.1)
    for name, (expected, weight, entries, columns) in posterior.components.items():
        if weight < math.inf:
            found = f.mean[entries] @ f.mean[entries] + squares[columns].sum()
            count = determined[entries].sum() + freedom[columns].sum()
            variances[name] = float((found / expected + conviction * weight) / (count + conviction * weight))
    return replace(parameters, variances=variances)


def _with_noise(posterior: Posterior, log: RowArrays, parameters: Parameters, tally: Records) -> Parameters:
    """Return the usual noise, the lumpiness of all noise, and how far the elements' differ, from their innovations."""
    scores = log.rows["score"][log.rows["kind"] != SUMMARY] ** 2
    if scores.sum() > 1e-100 and len(scores) >= min(posterior.filter.settings["seen"][0] / 2, _SEARCHED / 4):
        parameters = replace(parameters, kurtosis=float(len(scores) * (scores @ scores) / scores.sum() ** 2))
    if posterior.layout.assumed.noise_known:
        return parameters
    watches = posterior.watches.compress(posterior.watches["freedom"] > 0)
    squares, freedom, pooling = watches["squares"], watches["freedom"], posterior.filter.settings["pooling"][0]
    # Each element has its say, however often it was played, and a very noisy one has less.
    weights, count = 1 / ((squares + freedom) / 2 + pooling), freedom.sum()
    own = tally.take(watches["unit"].astype(np.int64), mode="clip")
    varies = (own["squares"] > 0) | (own["reports"] == 0)
    # Those that have never varied, like items without a click, lower it only as they would a plain average.
    usual, of_varying, average = (
        each @ squares / (each @ freedom + 1e-300) for each in (weights, weights * varies, 1 / (freedom + pooling))
    )
    found = parameters.noise * max(usual, min(of_varying, average))
    # Until values repeat, all their variation may be noise. That guess soon fades, or it would swamp a small noise.
    guesses = 4 / (2 + count) if parameters.varied else 4.0
    noise = max(
        (count * found + guesses * parameters.variance / parameters.movement) / (count + guesses),
        1e-8 * parameters.variance,
    )
    ratios, determined = (squares + pooling) / (freedom + pooling), freedom / (freedom + pooling)
    logs = np.log(ratios) - determined * np.log(found / parameters.noise + 1e-300) * (found > 0)
    spread = (logs @ logs + model.NOISES.size * model.NOISES.weight) / (determined.sum() + model.NOISES.weight)
    # The priors are shares of the variance of all values, which cannot be less than that of their noise.
    variance = max(parameters.variance, noise / parameters.count) if parameters.varied else parameters.variance
    spread = min(spread, model.MOST_NOISES)
    return replace(parameters, noise=float(noise), noise_spread=float(spread), variance=float(variance))


def _with_play(posterior: Posterior) -> Parameters:
    """Return the parameters with what the much played elements have been like. The filter does not depend on that."""
    watches = posterior.watches
    held = (watches["sightings"] > 2) | (watches["earlier_jumps"] != 0)
    visits = watches["visits"] * (watches["unit"] >= 0)
    shares = visits / (visits.sum() + 1e-300)
    # What looked like a jump of everything may have been one of those that were played.
    jumped = 1.0 if held[0] else float(shares @ held)
    return replace(posterior.parameters, played_noise=float(shares @ posterior.noise_ratios), jumped=jumped)


def _alike(one: Parameters, other: Parameters) -> bool:
    ratios = [size / other.variances.get(name, 1.0) for name, size in one.variances.items()]
    # The noise and the own parts can stand in for each other, so the iteration creeps along that ridge.
    ratios += [(one.noise / other.noise) ** 2, (one.pooling / other.pooling) ** 0.5]
    return one.motion == other.motion and min(ratios) > 1 / _SETTLED and max(ratios) < _SETTLED


# How things move.


def _with_motion(posterior: Posterior, log: RowArrays, parameters: Parameters) -> Parameters:
    """Return the motion under which the filter forecasts best, among those that earn their place."""
    layout, dated = posterior.layout, np.flatnonzero(log.rows["kind"] == DATED)
    dated = dated[
        log.starts[dated] >= log.starts[-1] - max(_SEARCHED, (log.starts[-1] - log.starts[dated[:1]].sum()) // 4)
    ]
    if len(dated) < 4 or (len(dated) * 4 < min(posterior.filter.settings["seen"][0], _SEARCHED / 10)):
        return parameters
    log, size, best = selected(log, dated), model.DRIFT_SIZE / parameters.count, parameters.motion
    times = {"shock": None, "own": "time", "level": "level_time", "groups": "time"}
    scores = dict(zip(times, _scores(posterior, log)[: 1 if layout.assumed.half_life else None], strict=False))
    if layout.assumed.censored:
        # A click that ends its round would pass for a round that was good for all, and the item would get no credit.
        scores = {part: score for part, score in scores.items() if part not in ("shock", "level")}
    least = np.interp(len(dated), (0, _SEARCHED), _SUSPECT)
    if not (parts := [part for part, score in scores.items() if getattr(best, part) or score > least]):
        return parameters
    # A drift that outlasts the data cannot be told from a part that stays.
    forecast, longest = _forecaster(posterior, log, parameters, parts), float(np.ptp(log.rows["round"])) / 2
    for part in parts:
        still = best._replace(**{part: 0.0})
        moving = best if getattr(best, part) else best._replace(**{part: size})
        if not getattr(best, part) and forecast(moving)[0] < forecast(still)[0]:
            # Drift that is slow may be small beside the noise, and yet add up.
            moving = best._replace(**{part: size / _STEP**2})
        if forecast(moving)[0] > forecast(still)[0] or getattr(best, part):
            moving = _climbed(forecast, moving, part, size / 1e3, size * 1e4)
            if time := times[part]:
                moving = _climbed(forecast, moving, time, 1.0, max(longest, getattr(moving, time)))
        best = moving if forecast(moving)[0] > forecast(still)[0] + model.STILLNESS else still
    noise = parameters.noise * forecast(best)[1] / forecast(parameters.motion)[1]
    return replace(parameters, motion=best, noise=1.0 if layout.assumed.noise_known else noise)


def _scores(posterior: Posterior, log: RowArrays) -> Floats:
    """Return how many standard errors speak for more of a shock, and of the elements', level's and groups' drift."""
    motion, found = posterior.parameters.motion, np.zeros((3, 4))
    rates = 1 / np.array([1.0, motion.time, motion.level_time, motion.time])
    kernels().echoes(posterior.filter.handle, log.handle, rates, np.zeros((len(posterior.filter.watches), 2)), found)
    return np.asarray(found[0] / np.sqrt(found[1] + 1e-300))


def _climbed(
    forecast: Callable[[Motion], tuple[float, float]], motion: Motion, name: str, least: float, most: float
) -> Motion:
    """Scale one of the motion's numbers for as long as that is clearly better."""
    for step in (_STEP, 1 / _STEP):
        start = motion
        while least <= (size := step * getattr(motion, name)) <= most:
            if forecast(other := motion._replace(**{name: size}))[0] < forecast(motion)[0] + 0.2:
                break
            motion = other
        if motion is not start:
            break
    return motion


def _forecaster(
    posterior: Posterior, log: RowArrays, parameters: Parameters, parts: list[str]
) -> Callable[[Motion], tuple[float, float]]:
    """Return a function that gives the log likelihood of a motion of these parts, and the noise that goes with it.

    It filters what the parts that stay, and jumps, have left of the values. So it needs no contexts or features.
    """
    layout, shape = posterior.layout, posterior.shape
    log.rows["value"] = posterior.residuals(log)
    log = replace(log, loads=np.ascontiguousarray(log.loads[:, :1]))
    tied: Indices = shape.tied if len(shape.tied) + layout.watched <= _SEARCH_TIES else shape.tied[:0]
    shape = Shape(
        shape.columns[:1], shape.families[:1], shape.departed, tied, layout.watched <= 1 or len(tied) > 0, False
    )
    if len(tied) < len(posterior.shape.tied):
        parameters = replace(parameters, variances=dict.fromkeys(parameters.variances, 1e-6))
    watches = np.zeros(len(posterior.watches), WATCH)
    for name in ("unit", "squares", "freedom"):
        watches[name] = posterior.watches[name]
    watches["last"] = -np.inf
    moving = replace(parameters, centre=0.0, motion=Motion(**dict.fromkeys(parts, 1.0)))
    trial = Posterior(layout, shape, moving, History(watches=watches, noise=parameters.noise))
    trial.reserve(0, int(np.diff(log.starts).max()))
    s = trial.filter.settings[0]
    s["robust"] = s["learns_noise"] = False
    restart, noise_known, count = trial.restarter(), layout.assumed.noise_known, parameters.count
    room = parameters.variance * (layout.assumed.span**2).sum() / (layout.assumed.width**2).sum()

    @cache
    def forecast(motion: Motion) -> tuple[float, float]:
        movement = 1 + count * sum(motion[:4])
        noise = parameters.noise * (1.0 if noise_known else parameters.movement / movement)
        for _ in range(3):
            restart(noise, motion)
            kernels().update(trial.filter.handle, log.handle, 0, len(log.rows))
            likelihood, scale = trial.likelihood()
            noise *= scale
            # The factor also scales the parts that stay, so it must be near 1 for the likelihood to be right.
            if 1 / 1.5 < scale < 1.5:
                break
        # Drift that is seen only from one round to the next could be of any size, but not larger than all variation.
        beyond = math.log(max(noise * movement / (count * room), 1.0))
        return likelihood - math.log(movement) ** 2 / 8 - 4 * beyond**2, noise

    return forecast
