"""The decisions that wait for feedback."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from numbers import Integral
from operator import attrgetter
from typing import Any

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.carried import carried, retold
from cpmkit.core.decision import Decision
from cpmkit.core.errors import FeedbackError, InputError
from cpmkit.core.limits import MAX_OPEN_DECISIONS
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.report import Report
from cpmkit.core.state import State, Stateful

# Giving up on this share of the decisions raises a rate by a ninth at worst, if all of them were failures.
_HARMLESS_SHARE = 0.1
_MOST_BURSTS = 1000
_ID = attrgetter("id")


class OpenDecisions(Stateful):
    """Knows them by id, counts what they will show, and says which must make room.

    A study has a subclass that leaves most of them on disk.

    Attributes:
        held: Those in memory, by id, oldest first.
        awaited: For each outcome, how many values are to come. The latest decision is counted only by
            `count_latest`, so that prompt feedback costs nothing.
        usual_limit: How many may wait, unless the user has chosen.
        chosen_limit: The user's number, or None.
        earlier: By id, the items and the probes of those that were made before a migration.
        last_expired: The highest id that was given up on.
        bursts: The first and the last id of each batch that may still have open decisions, oldest first.
        only_clicks: Whether all that was told ahead of older decisions were clicks, or None if that is not known.
    """

    def __init__(self, dim: int) -> None:
        self.held: OrderedDict[int, Decision] = OrderedDict()
        self.awaited: Floats = np.zeros(dim)
        self.usual_limit, self.last_expired = MAX_OPEN_DECISIONS, 0
        self.chosen_limit: int | None = None
        self.earlier: dict[int, tuple[list[Any], list[Any]]] = {}
        self.bursts: deque[tuple[int, int]] = deque()
        self.only_clicks: bool | None = None
        self._latest: tuple[int, Indices] | None = None

    @property
    def limit(self) -> int:
        """How many may wait."""
        return self.chosen_limit or self.usual_limit

    def __len__(self) -> int:
        return len(self.held)

    def __iter__(self) -> Iterator[Decision]:
        return iter(self.held.values())

    def get(self, number: int) -> Decision | None:
        """Return the decision with this id, if it is open."""
        return self.held.get(number)

    def find(self, rounds: int, decision: object) -> Decision:
        """Return the open decision that a caller means by a decision or an id, of the `rounds` that were made."""
        number = decision.id if isinstance(decision, Decision) else decision
        if (
            type(number) is int
            and (own := self.held.get(number)) is not None
            and (own is decision or number is decision)
        ):
            return own
        if type(number) is not int:
            if not isinstance(number, Integral) or isinstance(number, bool):
                raise FeedbackError(f"tell takes a Decision or its id first, not {decision!r}. Nothing was recorded.")
            number = int(number)
        own = self.get(number)
        if own is not None and (own is decision or not isinstance(decision, Decision) or own == decision):
            return own
        if own is not None and isinstance(decision, Decision) and decision.items == self.earlier.get(number, [0])[0]:
            return own
        if own is not None:
            fault = "was made by another learner"
        elif not 1 <= number <= rounds:
            fault = "is unknown: this learner never made it"
        elif number <= self.last_expired:
            fault = f"was already told, or has expired (at most {self.limit:,} stay open)"
        else:
            fault = "was already told"
        raise FeedbackError(f"Decision {number} {fault}. Nothing was recorded. pending() lists the open decisions.")

    def add(self, decision: Decision) -> None:
        """Open a decision, after `count_latest`."""
        self.held[decision.id] = decision
        self._latest = decision.id, decision.view.elements

    def add_many(self, decisions: Sequence[Decision]) -> None:
        """Open several, as `count_latest` and `add` would one by one."""
        self.held.update(zip(map(_ID, decisions), decisions, strict=True))
        _counter()(self.awaited, np.concatenate([NO_INDICES, *[each.view.elements for each in decisions[:-1]]]), 1.0)
        self._latest = decisions[-1].id, decisions[-1].view.elements

    def remove(self, decision: Decision) -> None:
        """Close a decision."""
        self.held.pop(decision.id, None)
        if self.earlier:
            self.earlier.pop(decision.id, None)
        if self._latest is not None and self._latest[0] == decision.id:
            self._latest = None
        else:
            _counter()(self.awaited, decision.view.elements, -1.0)

    def remove_many(self, decisions: Sequence[Decision], elements: Indices) -> None:
        """Close several, which together show these elements."""
        numbers = [each.id for each in decisions]
        for number in numbers:
            self.held.pop(number, None)
        for number in numbers if self.earlier else ():
            self.earlier.pop(number, None)
        if self._latest is not None and self._latest[0] in numbers:
            self.count_latest()
        _counter()(self.awaited, elements, -1.0)

    def carry_over(self, previous: "OpenDecisions", oracle: OracleSpec, places: Indices) -> None:
        """Open those of another problem. `places` has each of its elements' index here, or -1."""
        for decision in previous:
            self.count_latest()
            self.add(carried(decision, oracle, places))
            self.earlier[decision.id] = previous.earlier.get(decision.id) or (decision.items, decision.probes)
        self.bursts, self.only_clicks = previous.bursts.copy(), previous.only_clicks

    def retold(
        self, own: Decision, oracle: OracleSpec, observation: Any, counts: Any = None, clicked: Any = None
    ) -> Any:
        """Return the observation, the counts and the clicks in this problem's terms, if they were in another's."""
        if (earlier := self.earlier.get(own.id)) is None:
            return observation, counts, clicked
        return retold(own, earlier[1], oracle, observation, counts, clicked)

    def note_burst(self, first: int, last: int) -> None:
        """Note that the decisions with these ids were made at once, so that none of them is older than another."""
        self.bursts.append((first, last))
        oldest = next(iter(self.held), last)
        while self.bursts[0][1] < oldest or len(self.bursts) > _MOST_BURSTS:
            self.bursts.popleft()

    def note_told(self, reports: Iterable[Report], most_clicks: float) -> None:
        """Note, while room is short, whether these closed decisions show a service that tells only clicks at once."""
        if self.only_clicks is False or 2 * len(self.held) < (self.chosen_limit or self.usual_limit):
            return
        oldest = next(iter(self.held))
        for report in reports:
            if set(values := report.values.tolist()) <= {0, 1} and 0 < sum(values) <= most_clicks:
                self.only_clicks = True
            elif values and report.round > oldest:
                self.only_clicks = False
                return

    def count_latest(self) -> None:
        """Bring `awaited` up to date."""
        if self._latest is not None:
            _counter()(self.awaited, self._latest[1], 1.0)
            self._latest = None

    def await_at_most(self, counts: Floats) -> None:
        """Stop counting on more values than these. Decisions that are never told must not hold exploring back."""
        self.count_latest()
        np.minimum(self.awaited, counts, out=self.awaited)

    def surplus(self, count: int, rounds: int) -> Sequence[Decision]:
        """Return those to give up on, if `count` more are made after `rounds`. This changes nothing.

        A service may tell clicks at once and their absence later. Giving up on the oldest would then leave only the
        clicks, so it is refused if they are many. One that tells a sample, whatever came of it, loses nothing.
        """
        if (excess := len(self.held) + count - (self.chosen_limit or self.usual_limit)) <= 0:
            return ()
        if not (oldest := list(islice(self, excess))) or not self.only_clicks:
            return oldest
        since = oldest[0].id
        # Those of its batch that have expired were not told.
        since = next(
            (max(first, self.last_expired + 1) for first, last in self.bursts if first <= since <= last), since
        )
        # Where dropping and telling take turns, the told lie between the last that was dropped and these.
        starts = min(since, oldest[0].id), min(self.last_expired + 1 if self.last_expired else since, oldest[0].id)
        selected = any(_HARMLESS_SHARE < len(self) / (rounds - start + 1) < 1 for start in starts)
        if selected and any(each.view.size for each in oldest):
            raise InputError(
                f"{len(self):,} decisions wait for feedback, and max_open is {self.limit:,}. Only clicks have "
                "been told ahead of them, so dropping these would skew what is learnt. Nothing was changed. Tell the "
                "oldest of pending() what silence means, such as clicked=[], or None if it is unknown; or raise "
                "max_open."
            )
        return oldest

    def to_state(self) -> list[State]:
        """Describe those that nothing else keeps."""
        states = {each.id: each.to_state() for each in self}
        for first, last in self.bursts:
            for number in islice(filter(states.__contains__, range(first, last + 1)), 1):
                states[number]["burst"] = [first, last]
        return list(states.values())

    def snapshot(self) -> State:
        awaited = self.awaited.copy() if self.awaited.any() else None
        state = {"last_expired": self.last_expired, "limit": self.chosen_limit, "awaited": (awaited, self._latest)}
        state |= {} if self.only_clicks is None else {"only clicks": self.only_clicks}
        return state | {"earlier": dict(self.earlier)} if self.earlier else state

    def restore(self, state: State) -> None:
        self.last_expired, self.chosen_limit = state["last_expired"], state["limit"]
        self.earlier, self.only_clicks = dict(state.get("earlier", {})), state.get("only clicks")
        # Not every learner kept these counts before format 3. They then stay as reopening has left them.
        if "awaited" in state:
            awaited, self._latest = state["awaited"]
            self.awaited[:] = 0.0 if awaited is None else awaited


@cache
def _counter() -> Callable[[Floats, Indices, float], None]:
    from cpmkit.core.counting import count

    return count


def with_awaited(state: State, counts: Floats, latest: tuple[int, Indices] | None = None) -> State:
    """Upgrade the state of a learner that counted by itself what it awaited."""
    return state | {"the open decisions": state["the open decisions"] | {"awaited": (counts, latest)}}
