"""The posterior of all the model's parts, at given parameters.

It has two cases that no caller sees. Elements that are apart but for shared effects cost time linear in their number.
Those that sums have tied together join the shared state, which costs their square.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from cpmkit.beliefs import model
from cpmkit.beliefs.compression import by_row, selected
from cpmkit.beliefs.design import FactorBlock, Layout
from cpmkit.beliefs.evidence import History
from cpmkit.beliefs.model import Expectation, Motion, Parameters
from cpmkit.beliefs.records import (
    COLUMN,
    FACTOR,
    JUMP,
    MARGINAL,
    MARK_ROWS,
    MOTION,
    SETTINGS,
    SUMMARY,
    WATCH,
    WORK_ROWS,
    Filter,
    Records,
    RowArrays,
    as_plain,
    as_records,
    kernels,
)
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.state import State

_KEPT_JUMPS, _KEPT_ERRORS = 256, 200


class Shape(NamedTuple):
    """How the posterior is held.

    Attributes:
        columns: Of the contexts, standardised.
        families: For each column, the name of those whose responses share a variance, and their number.
        departed: The number of units for elements that have left.
        tied: The units whose own parts are in the shared state.
        whole: Whether all of that state's covariance is kept, or only its diagonal.
        features: Whether the features take part.
    """

    columns: Records
    families: list[tuple[str, int]]
    departed: int
    tied: Indices
    whole: bool
    features: bool = True


class Component(NamedTuple):
    """A variance that a fit learns: as it was expected, and the shared entries and own columns that have it."""

    expected: float
    weight: float
    entries: list[int]
    columns: list[int]


class Posterior:
    """A Gaussian that follows the rows it is given, with the wild values and jumps that it has met.

    Attributes:
        filter: Its arrays.
        components: The variances behind its prior, by name.
    """

    def __init__(self, layout: Layout, shape: Shape, parameters: Parameters, history: History) -> None:
        self.layout, self.shape, self.parameters = layout, shape, parameters
        self.design = layout.design(shape.departed, features=shape.features)
        self.components: dict[str, Component] = {}
        columns, factors, variances, motion, shock = self._prior()
        size, units, slots = len(variances), len(self.design.offset), 1 + layout.watched
        tied, watches = np.zeros(units, np.int32), np.zeros(slots, WATCH)
        tied[shape.tied] = len(factors) - len(shape.tied) + np.arange(len(shape.tied))
        watches["unit"][1:], watches["last"] = -1 - np.arange(layout.watched), -np.inf
        own = np.diag(np.append(columns["own"], parameters.motion.own * parameters.noise))
        longest = max(size, len(columns) + 1)
        self.filter = Filter(
            **{name: getattr(self.design, name) for name in self.design.__match_args__},
            settings=self._settings(shock),
            tied=tied,
            slot=np.zeros(units, np.int32),
            own_mean=np.zeros((slots, len(own))),
            own_covariance=np.repeat(own[None], slots, axis=0),
            watches=watches,
            jumps=np.zeros(_KEPT_JUMPS, JUMP),
            errors=np.zeros(_KEPT_ERRORS),
            columns=columns,
            factors=factors,
            mean=np.zeros(size),
            covariance=np.diag(variances) if shape.whole else variances[None].copy(),
            motion=motion,
            work=np.zeros((WORK_ROWS, longest)),
            marks=np.zeros((MARK_ROWS, longest), np.int64),
        )
        self.variances, self._room, self._longest = variances, 0, 0
        self.filter.mean[0] = parameters.centre * layout.free_level
        self._reduced = np.zeros((len(factors) if shape.whole else 1, len(factors))) if len(columns) > 1 else None
        self._recall(history)
        self._common_error = history.common_error, history.common_variance

    # Learning.

    def absorb(self, log: RowArrays, earlier: Self | None = None) -> None:
        """Take in all these rows, of which any summary comes first.

        With an `earlier` pass over them, each element's noise is known from its first value on.
        """
        summarised, start = int(np.count_nonzero(log.rows["kind"] == SUMMARY)), 0
        if not len(log.rows):
            return
        self.reserve(int(np.count_nonzero(np.bincount(log.units))), int(np.diff(log.starts).max()))
        if earlier is not None:
            self._hold_noise(earlier)
        if summarised and self.shape.whole:
            apart = (self.design.spread[log.units] > 0) & (self.filter.tied[log.units] == 0)
            exact = ((by_row(log, apart.astype(np.int64)) == 0) | (np.diff(log.starts) == 1))[:summarised]
            self._gather(selected(log, np.flatnonzero(exact)))
            rest, start = selected(log, np.flatnonzero(~exact)), summarised
            kernels().update(self.filter.handle, rest.handle, 0, len(rest.rows))
        f, error = self.filter, int(self.filter.settings["shock"][0]) + 1
        if start < summarised:
            kernels().update(f.handle, log.handle, start, summarised)
        f.mean[error], f.covariance[error * self.shape.whole, error] = self._common_error
        f.settings["common_error"] |= any(self._common_error)
        kernels().update(f.handle, log.handle, summarised, len(log.rows))
        f.watches["held_noise"] = 0.0
        self.pool_wild_values()

    def restarter(self) -> Callable[[float, Motion], None]:
        """Return a function that takes back all rows since now, and sets another noise and motion of the same parts."""
        f, s = self.filter, self.filter.settings[0]
        state = [each.view(np.uint8) for each in f.arrays[len(self.design.arrays) :]]
        pairs, moving = [(each, each.copy()) for each in state], np.arange(s["shock"], len(f.mean))

        def restart(noise: float, motion: Motion) -> None:
            for array, blank in pairs:
                array[:] = blank
            sizes, f.motion["rate"][moving] = self._motion(motion)
            f.motion["variance"][moving] = f.covariance[moving * self.shape.whole, moving] = noise * sizes
            f.own_covariance[:, -1, -1] = s["drift"] = motion.own * noise
            s["noise"], s["drift_rate"], s["common_error"] = noise, 1 / motion.time, motion.shock + motion.level > 0

        return restart

    def follow(self, log: RowArrays, start: int, stop: int, terms: int) -> float:
        """Take in some more rows, which have this many terms. Return the news in them, as in `Belief.news`."""
        self._room -= terms
        if self._room < 0 or terms > self._longest:
            self.reserve(terms, terms)
        return kernels().update(self.filter.handle, log.handle, start, stop)  # type: ignore[no-any-return]

    def reserve(self, units: int, terms: int) -> None:
        """Make room for this many more units, and for rows of this many terms."""
        f, used = self.filter, int(self.filter.settings["slots"][0])
        most = 1 + self.layout.watched + len(f.slot)
        if min(used + units, most) > len(f.watches):
            more = min(used + units + max(used // 2, 64), most) - len(f.watches)
            places = np.append(np.arange(len(f.watches)), np.zeros(more, np.int64))
            own_mean, own_covariance, watches = (
                each.take(places, axis=0) for each in (f.own_mean, f.own_covariance, f.watches)
            )
            f = replace(f, own_mean=own_mean, own_covariance=own_covariance, watches=watches)
        self._longest = max(self._longest, terms)
        if (length := self._longest + self.layout.watched) > f.work.shape[1]:
            f = replace(f, work=np.zeros((WORK_ROWS, length)), marks=np.zeros((MARK_ROWS, length), np.int64))
            f.settings["listed"] = 0
        self.filter, self._room = f, 2**62 if len(f.watches) == most else len(f.watches) - used - units

    def pool_wild_values(self) -> None:
        """Work out how far one element's wild values speak for the others', by the moments of a one-way layout."""
        s, watches = self.filter.settings, self.watches
        seen, s["pool_weight"] = (watches["unit"] >= 0) & (watches["visits"] > 0), 0.0
        if np.count_nonzero(watches["wild_squares"][seen]) < 2:
            return
        # The wildest element is left out, so that one absurd value stays its own.
        seen[(seen * watches["wild_squares"]).argmax()] = False
        watches = watches.compress(seen)
        visits, sums, total = watches["visits"], watches["wild_sum"], watches["wild_squares"].sum()
        mean, squares, typical = sums.sum() / visits.sum(), total / visits.sum(), visits @ visits / visits.sum()
        excess = max(((sums - mean * visits) ** 2 / visits).sum() - (len(visits) - 1) * squares, 0.0)
        weight = squares / (excess / visits.sum() + squares / (2 * typical))
        s["pool_mean"], s["pool_squares"], s["pool_weight"], s["pool_total"] = mean, squares, weight, 2 * total

    # Queries. `context` is a row of raw columns, and `now` the round in question.

    @property
    def watches(self) -> Records:
        """Those of the level, the groups and each unit that was seen."""
        return self.filter.watches[1 : self.filter.settings["slots"][0]]

    @property
    def is_costly(self) -> bool:
        """Whether a value takes several microseconds, so that a fit should go over the values only once."""
        return bool(self.filter.covariance.size + self.filter.own_covariance[0].size > 5000)

    @property
    def drifting_share(self) -> float:
        """The share of drift in the variance of an element's own part and all that drifts."""
        design = self.design
        drift = self.parameters.noise * self.parameters.motion.drift * (design.width @ design.width)
        return float(drift / (drift + self.filter.columns["own"][0] * (design.spread @ design.spread) + 1e-300))

    def likelihood(self) -> tuple[float, float]:
        """Return the log likelihood of the values that it has judged, at the best scale for all variances; and that."""
        s = self.filter.settings[0]
        squares, logs, scored = (float(s[name]) for name in ("all_squares", "log_variances", "scored"))
        scale = 1.0 if self.layout.assumed.noise_known else squares / scored + 1e-3
        return -(logs + scored * math.log(scale) + squares / scale) / 2, scale

    @property
    def noise_ratios(self) -> Floats:
        """How many times the usual noise each of those has."""
        pooling = self.filter.settings["pooling"][0]
        return np.asarray((self.watches["squares"] + pooling) / (self.watches["freedom"] + pooling))

    def marginals(self, context: Floats, now: float, part: range, state: Floats | None = None) -> Records:
        """Describe these units. With a `state`, for the shared state's mean, `lasting` is only that of own parts."""
        f, into = self.filter, np.empty(len(part), MARGINAL)
        reduced, whole = f.covariance if self._reduced is None else self._reduced, state is None
        kernels().marginals(f.handle, context, now, f.mean if whole else state, reduced, part.start, whole, into)
        return into

    def covariance(self, function: Floats, context: Floats, now: float) -> Floats:
        """Return each unit's covariance with `function @ units`, in their Gaussian parts."""
        units = np.flatnonzero(function)
        kernels().project(self.filter.handle, units, np.outer(function[units], context), now)
        gain = self.filter.work[kernels().SHARED_GAIN, : len(self.variances)].copy()
        table = self.marginals(context, now, range(self.layout.units), gain)
        return np.asarray(table["shared"] + table["own"] * function)

    def residuals(self, log: RowArrays) -> Floats:
        """Return each row's steady value, less the parts that stay. The offsets are left in."""
        kernels().residuals(self.filter.handle, log.handle, into := np.empty(len(log.rows)))
        return into

    def variances_of(self, context: Floats, now: float) -> Floats:
        """Return the variance of each element's Gaussian parts."""
        kernels().variances(self.filter.handle, context, now, into := np.empty(self.layout.dim))
        return into

    def fresh_drift(self, loads: Floats, noise: Floats) -> float:
        """Return the variance that one round's drift adds to a sum, with these loads in widths on the elements."""
        layout, design, parameters, motion = self.layout, self.design, self.parameters, self.parameters.motion
        apart = (self.filter.tied[: layout.dim] == 0) & (self.filter.slot[: layout.dim] > 0)
        usual = parameters.noise * design.width[: layout.dim] ** 2 + 1e-300
        own = loads**2 @ (np.where(apart, noise / usual, 1.0) * (design.spread[: layout.dim] > 0))
        entries = design.starts[layout.dim]
        each = np.repeat(loads, np.diff(design.starts[: layout.dim + 1]))
        groups = np.bincount(design.indices[:entries], each, layout.watched)[: layout.watched]
        drifts = (motion.own * own + motion.groups * groups @ groups) * -math.expm1(-2 / motion.time)
        return float(
            parameters.noise * (drifts + motion.level * loads.sum() ** 2 * -math.expm1(-2 / motion.level_time))
        )

    def among(self, units: Indices, context: Floats, now: float) -> Floats:
        """Return the covariance of these units."""
        kernels().among(self.filter.handle, units, context[None], now, into := np.empty((len(units),) * 2))
        return into

    def own_parts(self) -> list[tuple[Indices, Floats]]:
        """Return the covariance of the elements' own parts and responses, where no factor is shared.

        It comes in blocks, each with a row of its elements: one for each that is apart, and one for all that are tied.
        """
        f, size, apart = self.filter, len(self.filter.columns), np.flatnonzero(self.filter.tied == 0)
        factors = f.tied[self.shape.tied]
        entries = np.column_stack([factors, f.factors["responses"][factors, None] + np.arange(size - 1)]).ravel()
        tied = self.shape.tied[None], f.covariance[np.ix_(entries, entries)][None]
        return [(apart[:, None], f.own_covariance[f.slot[apart], :size, :size]), tied]

    def root(self, mixing: Floats | None = None) -> Floats:
        """Return a matrix that turns standard normals into errors of the shared state, times any `mixing`.

        Where only the diagonal of the covariance is kept, so is only that of the matrix.
        """
        covariance = self.filter.covariance
        if not self.shape.whole:
            return np.asarray(np.sqrt(np.maximum(covariance[0], 0)))
        from scipy.linalg.blas import dtrmm
        from scipy.linalg.lapack import dpstrf

        # Pivoting copes with parts that are known exactly, and scaling with parts of unlike sizes.
        # The scales differ a little, so that rounding errors do not decide the order of the pivots.
        size = len(covariance)
        scale = np.sqrt(np.abs(covariance.diagonal())) * (1 + np.arange(size) / (1000 * size)) + 1e-150
        factor, order, rank, _ = dpstrf(
            (covariance * (1 / scale) * (1 / scale)[:, None]).T, lower=True, overwrite_a=True
        )
        factor[:, rank:] = 0.0
        root = dtrmm(1.0, factor, np.eye(size) if mixing is None else mixing, lower=True)
        return np.asarray(root[order.argsort()] * scale[:, None])

    def aged(self, now: float) -> Self:
        """Return the posterior with its shared state brought up to `now`. It must not learn."""
        f = self.filter
        if len(f.mean) == f.settings["shock"][0] + 2:
            return self
        aged = copy.copy(self)
        aged.filter = replace(
            f, **{name: getattr(f, name).copy() for name in ("settings", "marks", "mean", "covariance")}
        )
        kernels().age(aged.filter.handle, now)
        return aged

    def history(self, before: History) -> History:
        """Return what a summary of the rows so far must go with."""
        f, s, learnt = self.filter, self.filter.settings[0], self.parameters
        error = int(s["shock"]) + 1
        return History(
            values=float(s["seen"]),
            centre=before.centre if before.variance else learnt.centre,
            variance=before.variance or learnt.variance * learnt.varied,
            noise=learnt.noise,
            watches=self.watches.copy(),
            jumps=_unrolled(f.jumps, s["jumps"]),
            errors=_unrolled(f.errors, s["errors"]),
            lasted=float(s["lasted"]),
            rechecked=float(s["rechecked"]),
            common_error=float(f.mean[error]),
            common_variance=float(f.covariance[error * self.shape.whole, error]),
        )

    # Saving.

    def to_state(self) -> State:
        """Return plain data."""
        f, shape, used = self.filter, self.shape, self.filter.settings["slots"][0]
        lower: Any = np.tri(len(f.mean), dtype=np.bool_) if shape.whole else slice(None)
        return {
            "parameters": self.parameters.to_state(),
            "shape": shape._asdict() | {"columns": as_plain(f.columns), "tied": shape.tied.copy()},
            "history": self.history(History()).to_state(),
            "settings": {name: f.settings[name].item() for name in _LEARNT_SETTINGS},
            "own_mean": f.own_mean[1 + self.layout.watched : used].copy(),
            "own_covariance": f.own_covariance[1 + self.layout.watched : used].copy(),
            "motion": f.motion["variance"].copy(),
            "mean": f.mean.copy(),
            "covariance": f.covariance[lower].copy(),
        }

    @classmethod
    def from_state(cls, layout: Layout, state: State) -> Self:
        """Undo `to_state`."""
        shape = Shape(**state["shape"] | {"columns": as_records(state["shape"]["columns"], COLUMN)})
        if not 0 <= shape.columns["given"].min() <= shape.columns["given"].max() < len(shape.columns):
            raise ValueError("the columns of the contexts do not fit each other")
        posterior = cls(layout, shape, Parameters.from_state(state["parameters"]), History.from_state(state["history"]))
        f = posterior.filter
        slots = slice(1 + layout.watched, f.settings["slots"][0])
        f.own_mean[slots], f.own_covariance[slots], f.mean[:] = (
            state["own_mean"],
            state["own_covariance"],
            state["mean"],
        )
        f.motion["variance"] = state["motion"]
        if shape.whole:
            lower = np.tri(len(f.mean), dtype=np.bool_)
            f.covariance[lower] = f.covariance.T[lower] = state["covariance"]
        else:
            f.covariance[:] = state["covariance"]
        for name in _LEARNT_SETTINGS:
            f.settings[name] = state["settings"][name]
        return posterior

    # The prior.

    def _prior(self) -> tuple[Records, Records, Floats, Records, int]:
        """Return the columns, the factors, each entry's variance and motion, and the shock."""
        layout, shape, parameters, motion = self.layout, self.shape, self.parameters, self.parameters.motion
        blocks = [block for block in layout.blocks if shape.features or block.name != "features"]
        blocks.append(FactorBlock("own", len(shape.tied), layout.own, layout.own))
        factors, width = np.zeros(sum(block.size for block in blocks), FACTOR), len(shape.columns)
        factors["responses"] = factors["moving"] = -1
        factors["slot"][: layout.watched] = 1 + np.arange(layout.watched)
        factors["blame"][: layout.watched] = 1 / np.sqrt(np.maximum(layout.members, 2))
        shock = len(factors) + (width - 1) * sum(block.size for block in blocks if block.responds)
        first, after, moving = 0, len(factors), shock + 2
        for block in blocks:
            own, span = block is blocks[-1], slice(first, first + block.size)
            self._expect(block.name, block.expected, 1.0, range(span.start, span.stop), [0] * own)
            if block.responds:
                factors["responses"][span] = starts = after + (width - 1) * np.arange(block.size)
                for j, (family, count) in enumerate(shape.families[1:], 1):
                    entries = (starts + j - 1).tolist()
                    self._expect(
                        f"{block.name} by {family}", block.responds, model.RESPONSES / count, entries, [j] * own
                    )
                after += (width - 1) * block.size
            if motion.own if own else motion.level if not first else motion.groups and block.groups:
                factors["moving"][span], moving = moving + np.arange(block.size), moving + block.size
            first += block.size
        variances, columns, records = np.zeros(moving), shape.columns.copy(), np.zeros(moving, MOTION)
        sizes, records["rate"][shock:] = self._motion(motion)
        variances[shock:] = records["variance"][shock:] = parameters.noise * sizes
        for name, component in self.components.items():
            variances[component.entries] = variance = component.expected * parameters.variances.get(name, 1.0)
            columns["own"][component.columns] = variance
        factors["variance"] = variances[: len(factors)]
        return columns, factors, variances, records, shock

    def _motion(self, motion: Motion) -> tuple[Floats, Floats]:
        """Return the sizes and rates of the shock, the common error, and the level's, groups' and tied drifts."""
        moves = self.parameters.motion
        counts = (
            1,
            1,
            bool(moves.level),
            (self.layout.watched - 1) * bool(moves.groups),
            len(self.shape.tied) * bool(moves.own),
        )
        sizes = np.array([motion.shock, 0.0, motion.level, motion.groups, motion.own])
        rates = np.array([math.inf, 0.0, 1 / motion.level_time, 1 / motion.time, 1 / motion.time])
        return sizes.repeat(counts), rates.repeat(counts)

    def _expect(
        self, name: str, expected: Expectation, share: float, entries: range | list[int], columns: list[int]
    ) -> None:
        size = share * expected.size * (1.0 if expected.stated else self.parameters.variance)
        component = self.components.setdefault(name, Component(size, expected.weight, [], []))
        component.entries.extend(entries)
        component.columns.extend(columns)

    def _settings(self, shock: int) -> Records:
        assumed, parameters, settings = self.layout.assumed, self.parameters, np.zeros(1, SETTINGS)
        values = {
            "elements": self.layout.dim,
            "shock": shock,
            "slots": 1 + self.layout.watched,
            "robust": not assumed.literal,
            "learns_noise": not assumed.noise_known,
            "strict": assumed.strict,
            "common_error": bool(parameters.motion.shock or parameters.motion.level),
            "sign": assumed.sign,
            "noise": parameters.noise,
            "drift": parameters.motion.own * parameters.noise,
            "drift_rate": 1 / parameters.motion.time,
            "fading": assumed.fading,
            "clock": -1e300,
            "wild": model.WILD,
            "outlying": model.OUTLYING,
            "noisiest": model.NOISIEST,
            "tails": parameters.tails,
            "pooling": parameters.pooling if parameters.varied and not assumed.noise_known else 1e15,
            "tilt": model.SHIFT / parameters.lumpiness**0.5,
            "alarm": model.ALARM * (assumed.half_life is None),
            "patience": model.PATIENCE,
            "shortest": model.SHORTEST,
            "returns": model.RETURNS,
            "persistence": model.PERSISTENCE * (assumed.half_life is None),
        }
        for name, value in values.items():
            settings[name] = value
        return settings

    def _recall(self, history: History) -> None:
        watches, s = history.watches, self.filter.settings
        shared, own = watches.compress(watches["unit"] < 0), watches.compress(watches["unit"] >= 0)
        self.reserve(len(own), 1)
        f, slots = self.filter, 1 + self.layout.watched + np.arange(len(own))
        f.watches.put((-shared["unit"]).astype(np.int64), shared)
        f.watches.put(slots, own)
        f.watches["squares"][slots] *= history.noise / self.parameters.noise
        f.slot[own["unit"].astype(np.int64)] = slots
        f.jumps[: len(history.jumps)], f.errors[: len(history.errors)] = history.jumps, history.errors
        s["slots"] += len(own)
        s["jumps"], s["errors"], s["seen"] = len(history.jumps), len(history.errors), history.values
        s["lasted"], s["rechecked"] = history.lasted, history.rechecked

    def _hold_noise(self, earlier: Self) -> None:
        f, watches = self.filter, earlier.watches[self.layout.watched :]
        # Both passes meet the units in one order.
        slots = slice(1 + self.layout.watched, 1 + self.layout.watched + len(watches))
        squares = watches["squares"] * earlier.parameters.noise / self.parameters.noise
        f.watches["held_noise"][slots] = (squares + f.settings["pooling"]) / (
            watches["freedom"] + f.settings["pooling"]
        )

    def _gather(self, summary: RowArrays) -> None:
        """Take in a summary all at once, by its Gram matrix. The shared state is still the prior."""
        f, size, scale = self.filter, len(self.variances), np.sqrt(self.variances)
        f.covariance[:], f.work[kernels().BEFORE], f.settings["gathers"] = 0.0, 0.0, True
        kernels().update(f.handle, summary.handle, 0, len(summary.rows))
        inverse = np.linalg.inv(np.eye(size) + f.covariance * np.outer(scale, scale))
        f.covariance[:], f.settings["gathers"] = (inverse + inverse.T) / 2 * np.outer(scale, scale), False
        f.mean[:] += f.covariance @ f.work[kernels().BEFORE, :size]


_LEARNT_SETTINGS = "clock", "common_error", "pool_mean", "pool_squares", "pool_weight", "pool_total"


def _unrolled(ring: Records, count: int) -> Records:
    return np.roll(ring, -count) if count > len(ring) else ring[:count].copy()
