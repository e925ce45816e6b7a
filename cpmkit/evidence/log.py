"""`Log`: what was seen in past rounds, for `evaluate`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cpmkit.core.arrays import Floats, Label, as_floats
from cpmkit.core.context import as_context, with_kinds
from cpmkit.core.errors import FeedbackError, IncompatibleError, InputError
from cpmkit.core.feedback.models import traits_of
from cpmkit.core.feedback.observations import ObservationChecker
from cpmkit.core.feedback.views import Rows, Singles, View
from cpmkit.core.labelled import by_label
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem
from cpmkit.core.situation import USUAL, check_situation
from cpmkit.evidence.records import LEAST_CHANCE, MOST_CHANCE, Records, Store
from cpmkit.evidence.spare_columns import CHANCES, COUNTS

if TYPE_CHECKING:
    from pandas import DataFrame


class Log:
    """Past rounds: what was seen in each, in what situation and, if that is known, with what chances.

    It need not cover every element. `len(log)` is the number of rounds.

    Args:
        oracle: From `make_oracle`, with outcomes. The payoff must be the sum of the chosen elements' outcomes.

    Examples:
        >>> import cpmkit as ck
        >>> log = Log(ck.make_oracle(ck.TopK(["soup", "salad", "pie"], 2), outcomes=ck.Rewards()))
        >>> log.add([["soup"], ["pie"]], [0.4, 0.9], chances=[0.8, 0.5, 0.7])
        >>> log.add([["soup", "salad"]], [1.1], exclude=["pie"])
        >>> log
        <Log of 2 rounds and 3 values>
    """

    def __init__(self, oracle: OracleSpec) -> None:
        if not isinstance(oracle, OracleSpec):
            raise InputError(f"Log needs an oracle, not a {type(oracle).__name__}. Build one with make_oracle.")
        if oracle.outcomes is None:
            raise IncompatibleError(
                "Log must know whether more is better. Pass outcomes=Rewards(low, high) or Losses(low, high) to "
                "make_oracle."
            )
        if traits_of(oracle.feedback).shows == "clicks":
            raise IncompatibleError(
                f"Under {oracle.feedback!r}, what is seen of an item depends on its place and on the items above it, "
                "so a log cannot score another list. Log each (item, position) pair as an element of a Ranking."
            )
        if not oracle.linear or oracle.payoffs is not None:
            raise IncompatibleError(
                f"Log needs a payoff that is the sum of the chosen elements' outcomes, which {oracle.problem.name}'s "
                "is not. Use a learner's observe and predict."
            )
        self.oracle = oracle
        # The labels that a study once had. A policy's list may still name them.
        self.departed: set[Label] = set()
        self._checker, self._store = ObservationChecker(oracle.outcomes, oracle.labels), Store()
        self._context_kinds: dict[str | None, str] = {}

    def add(
        self,
        probes: Iterable[Iterable[Label]],
        values: Any,
        *,
        counts: Any = None,
        chances: Any = None,
        context: Any = None,
        exclude: Iterable[Label] = (),
        include: Iterable[Label] = (),
        problem: Problem | None = None,
        costs: Any = None,
        volumes: Any = None,
    ) -> None:
        """Record one round. A refusal changes nothing.

        Args:
            probes: For each value, the labels of the outcomes that it sums, as in `observe`. A round may have none.
            values: One number per probe, or None for one that never came.
            counts: How many outcomes each value is the average of, or all are.
            chances: Each element's probability of being seen in this round, in the problem's order or by label. By
                label, those of the seen elements are enough, though all of them give a safer interval.
            context: What was known of the round, as in `ask`.
            exclude: The labels that were ruled out.
            include: Those that were pinned.
            problem: The round's own constraints, from `problem.replace`.
            costs: The round's known costs, which count in a policy's value.
            volumes: How many times each element's outcome counted in its payoff, as in `ask`.
        """
        source, store = f"Round {len(self) + 1:,} of the log", self._store
        try:
            asked = self._as_view(probes)
            seen, numbers, counted, _ = self._checker.rows(asked, values, counts, source)
            own, table = self._as_chances(chances, seen)
            situation, checked = USUAL, as_context(context)
            if not (
                problem is costs is volumes is None
                and type(exclude) is type(include) is tuple
                and not exclude + include
            ):
                situation = check_situation(self.oracle, exclude, include, problem, costs, volumes=volumes)
            kinds = with_kinds(self._context_kinds, checked)
            place = store.place_table(table)
        except FeedbackError:
            raise
        except InputError as error:
            raise FeedbackError(f"{source}: {error} Nothing was recorded.") from None
        self._context_kinds = kinds
        if seen.size < asked.size and type(asked) is Singles:
            store.extend(unanswered=np.setdiff1d(asked.elements, seen.elements))
        store.extend(
            elements=seen.elements,
            lengths=[1] * seen.size if type(seen) is Singles else np.diff(seen.compressed()[2]),
            round_of_row=[len(self)] * seen.size,
            values=numbers,
            counts=np.ones(seen.size) if counted is None else counted,
            chances=own,
            context_of=[store.place_context(checked)],
            situation_of=[store.place_situation(situation)],
            table_of=[place],
        )

    @classmethod
    def from_frame(
        cls,
        oracle: OracleSpec,
        frame: DataFrame,
        *,
        probes: Label | list[Label] = "probe",
        values: Label = "value",
        rounds: Label | None = None,
        totals: bool = False,
        counts: Label | None = None,
        chances: Label | None = None,
        context: Label | Sequence[Label] = (),
        exclude: Label | None = None,
        include: Label | None = None,
        problem: Label | None = None,
        costs: Label | None = None,
        volumes: Label | None = None,
    ) -> Self:
        """Read a DataFrame with one value a row. Each option but `totals` names a column.

        Another column is refused if its heading speaks of counts, chances or validity. A warning names the rest.

        Args:
            oracle: As for the constructor.
            frame: An empty value never came.
            probes: Holds a label, or a list of the labels that are summed. For pairs, name their two columns.
            values: Holds the values.
            rounds: Rows that agree here form a round, and dates or numbers give the rounds' order. By default, each
                row is one. A column such as `date` or `timestamp`, or an index of dates, goes before mere ids.
            totals: Whether a round's rows list its elements, and the value is their total, repeated or given once.
            counts: Holds how many outcomes each value is the average of.
            chances: Holds the chance that the row's element had of being seen.
            context: One column or a list of them. Numbers are quantities; text and categoricals are categories. A
                single column may also hold whole contexts.
            exclude: Holds what `add` takes, as do the next four. A round's first entry counts.
            include: Holds lists of pinned labels.
            problem: Holds problems.
            costs: Holds known costs.
            volumes: Holds the volumes of all elements.
        """
        from cpmkit.evidence.frames import FrameReader

        log = cls(oracle)
        reader = FrameReader(oracle, log._checker, log._store, frame, rounds)
        reader.read_rows(probes, values, counts, chances, totals)
        situation = {"exclude": exclude, "include": include, "problem": problem, "costs": costs, "volumes": volumes}
        log._context_kinds = reader.read_rounds(context, situation)
        reader.check_unread(values, [COUNTS] * (counts is None) + [CHANCES] * (chances is None and not totals))
        return log

    def records(self) -> Records:
        """Return the rounds so far as arrays, for `evaluate`. Do not write to them."""
        return self._store.read(self.oracle.dim)

    def __len__(self) -> int:
        return len(self._store)

    def __repr__(self) -> str:
        return f"<Log of {len(self):,} rounds and {len(self._store.columns['values']):,} values>"

    def _as_view(self, probes: Any) -> View:
        if isinstance(probes, str | bytes) or not isinstance(probes, Iterable):
            raise InputError(f"probes must be a list of lists of labels, not {probes!r}.")
        rows = []
        for number, probe in enumerate(probes):
            try:
                rows.append(row := self.oracle.labels.locate(probe).tolist())
            except InputError as error:
                hint = " Each probe is a list of labels, even one of a single element." if number == 0 else ""
                raise InputError(f"probes[{number}]: {error}{hint}") from None
            if not row or len(set(row)) < len(row):
                raise InputError(f"probes[{number}] must list each summed element once, and at least one.")
        listed = list(chain.from_iterable(rows))
        elements = np.array(listed, dtype=np.int64)
        if len(listed) == len(rows) == len(set(listed)):
            return Singles(elements)
        return Rows(np.ones(len(listed)), elements, np.array([0, *accumulate(map(len, rows))]))

    def _as_chances(self, given: Any, seen: View) -> tuple[Floats, Floats | None]:
        """Return each row's chance, and all elements' if more than the seen ones have one."""
        if given is None:
            return np.full(seen.size, np.nan), None
        labels, table = self.oracle.labels, None
        if isinstance(given, Mapping):
            known = dict(zip(labels.locate(list(given)).tolist(), given.values(), strict=True))
            for element, chance in known.items():
                if not isinstance(chance, Real) or not 0 <= float(chance) <= MOST_CHANCE:
                    raise self._no_chance(element, chance)
            own = np.array([known.get(each, math.nan) for each in seen.elements.tolist()], dtype=np.float64)
            if len(known) > len(own):
                table = np.full(len(labels), np.nan)
                table[list(known)] = list(known.values())
        else:
            table = as_floats(by_label(given, labels, "chances"), "chances")
            if table.shape != (len(labels),):
                raise InputError(
                    f"chances must have one number for each of the {len(labels):,} elements, or be a dict."
                )
            if table.min() < 0 or table.max() > MOST_CHANCE:
                raise self._no_chance(wrong := int(np.abs(table - 0.5).argmax()), float(table[wrong]))
            own = table[seen.elements]
        if not (possible := own >= LEAST_CHANCE).all():
            first = int(possible.argmin())
            fault = "not given" if np.isnan(own[first]) else f"{own[first]:g}"
            label = labels[int(seen.elements[first])]
            raise InputError(f"{label!r} was seen, but its chance is {fault}. Give one above 0, or leave chances out.")
        if len(own) > seen.size:
            return np.full(seen.size, np.nan), None
        if type(seen) is not Singles and len(np.unique(seen.elements)) < seen.size:
            raise InputError("An element with a chance is seen once a round. Give its values' average, and counts=.")
        return own, table

    def _no_chance(self, element: int, chance: object) -> InputError:
        return InputError(f"The chance of {self.oracle.labels[element]!r} is {chance!r}. Give a number from 0 to 1.")
