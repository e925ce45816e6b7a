"""A floor and a ceiling on how often each group is used."""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label, Mask
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.views import Rows
from cpmkit.core.labels import Labels, abridged, as_label
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.rules.rule import Account, Rule
from cpmkit.core.rules.terms import Term, Terms
from cpmkit.core.situation import Situation
from cpmkit.rules._checks import as_amount
from cpmkit.rules.allowance import Allowance

_GOLDEN = 0.6180339887498949
# Under a cap on moves, a group without any room left has this many times the stakes as its price.
_URGENT = 30.0
# The uses that a local copy, or an account near a jam, tries to keep in hand for each group.
_CUSHION = 2


class Quota(Rule):
    """After any round t, each group has been used between `at_least * t - slack` and `at_most * t + slack` times.

    Each chosen element is one use of its group. A round in which a group was wholly excluded does not count for it.
    Its standing has the figures `uses`, `owed`, `allowed`, `behind` and `ahead`, each by group. The last two list only
    the groups that are a whole use or more off their share.

    Args:
        groups: A dict from each group's name to its labels; or `"left"` or `"right"`, for a side of a `Matching`.
        at_least: The uses a round that each group is owed.
        at_most: The uses a round that each may have, or None.
        slack: How many uses a group may be behind or ahead.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.Matching(["desk"], ["Ada", "Bo"]), outcomes=ck.Rewards())
        >>> learner = ck.auto_learner(oracle, rules=[Quota("right", at_least=0.3)], seed=0)
        >>> _ = ck.simulate(learner, ck.Bernoulli([0.9, 0.2]), 100, seed=0)
        >>> 25 <= learner.standing()[0].figures["uses"]["Bo"] < 35
        True
    """

    def __init__(self, groups: Any, *, at_least: float = 0, at_most: float | None = None, slack: float = 5) -> None:
        if not isinstance(groups, Mapping | str):
            raise InputError(f"Quota needs a dict from each group's name to its labels, or a side, not {groups!r:.60}.")
        self.groups = (
            groups
            if isinstance(groups, str)
            else {name: list(each) if isinstance(each, Iterator) else copy.copy(each) for name, each in groups.items()}
        )
        self.at_least, self.slack = as_amount(at_least, "Quota's at_least"), as_amount(slack, "Its slack")
        self.at_most = None if at_most is None else as_amount(at_most, "Quota's at_most")
        if self.at_most is None and not self.at_least:
            raise InputError("This Quota asks nothing. Give at_least=, at_most= or both.")
        if self.at_most is not None and self.at_most < self.at_least:
            raise InputError(f"Quota's at_most, {self.at_most:g}, is below its at_least, {self.at_least:g}.")

    def __repr__(self) -> str:
        return f"<Quota: at least {self.at_least:g} and at most {self.at_most} uses a round, with slack {self.slack:g}>"

    def account(self, oracle: OracleSpec, horizon: int | None) -> Account:
        if self.at_least and not oracle.guarantee.negative_weights:
            raise oracle.unsupported("take the negative weights that a Quota's bonus gives")
        members = self._members(oracle.labels)
        account = _Shares(self, members, oracle, horizon)
        groups = self.groups
        if not self.stored and not isinstance(groups, str):
            groups = {name: oracle.labels.take(each) for name, each in members.items()}
        limits = {"at_least": self.at_least, "at_most": self.at_most, "slack": self.slack}
        account.description = {"rule": "Quota", "groups": groups, **limits, "stored": "some"}
        return account

    def _members(self, labels: Labels) -> dict[Label, Indices]:
        if isinstance(self.groups, str):
            if (side := labels.sides().get(self.groups)) is None:
                sides = "".join(f", or {each!r}" for each in labels.sides())
                raise InputError(
                    f"Quota needs a dict from each group's name to its labels{sides}, not {self.groups!r}."
                )
            ends = np.cumsum(np.bincount(side.groups, minlength=len(side.names)))
            parts = np.split(side.elements[np.argsort(side.groups, kind="stable")], ends[:-1])
            return {name: each for name, each in zip(side.names, parts, strict=True) if len(each)}
        members = {}
        for name, listed in self.groups.items():
            try:
                # The members of a stored group may have left since.
                found = np.unique(labels.locate([each for each in listed if each in labels] if self.stored else listed))
            except InputError as error:
                raise InputError(f"Quota's group {name!r}: {error}") from None
            if len(found):
                members[as_label(name)] = found
            elif not self.stored:
                raise InputError(f"Quota's group {name!r} has no elements. List some, or leave it out.")
        if not members:
            raise InputError("The Quota has no group with any of this problem's elements. List some, or leave it out.")
        return members


class _Shares(Allowance):
    """A row for each floor, which counts uses downwards, and then one for each ceiling."""

    def __init__(self, rule: Quota, members: dict[Label, Indices], oracle: OracleSpec, horizon: int | None) -> None:
        self._names, self._dim, count = list(members), oracle.dim, len(members)
        self._sizes, self._most_chosen = np.array([len(each) for each in members.values()]), oracle.max_size
        shares = [(-1.0, rule.at_least)] * bool(rule.at_least) + [(1.0, rule.at_most or 0.0)] * (
            rule.at_most is not None
        )
        self._signs, rate = np.repeat(shares, count, axis=0).T
        sizes = np.tile(self._sizes, len(shares))
        elements = np.tile(np.concatenate(list(members.values())), len(shares))
        # What the smallest action must take from the groups.
        self._needed = oracle.min_size - (oracle.dim - len(np.unique(elements)))
        rows = Rows(np.repeat(self._signs, sizes), elements, np.concatenate([[0], np.cumsum(sizes)]))
        # Groups that are owed alike must not all come due in one round, so each keeps a margin of its own.
        phases = np.arange(len(rate)) * _GOLDEN % 1
        margin = (self._signs < 0) * (phases * min(rule.slack, 1) + np.clip(rule.slack - 1, 0, 1))
        super().__init__(rows, self._signs * rate, np.full(len(rate), rule.slack), margin, 1.0, 1.0, horizon)

    def share_of(self, available: Floats, held: Floats | None, drawn: Floats) -> Floats:
        # One use lets groups take turns, so one stays with the study, which decides for the copies that get none.
        # A second is for the cushion, and comes only from what has been gained beyond the slack.
        first = np.clip(available.min() - 1, 0, 1)
        share = first + np.clip(available - 1 - self.reserve, 0, 1)
        if first < 1 - 1e-9:
            # A share that was given back is uneven, as its groups' turns stood. It serves only as a whole.
            share = np.clip(available - 1, 0, _CUSHION)
            first = min(share.mean(), 1)
        # A copy then lives on what its own rounds earn. Refilling it would drain the slack that other copies need.
        if held is not None and (kept := np.minimum(held, _CUSHION + 1)).mean() > first - 1e-9:
            share = kept
        return np.asarray(np.minimum(available, share))

    def blame(self, row: int, excess: float) -> str:
        side = "short of" if self._signs[row] < 0 else "over"
        return f"Group {self._names[row % len(self._names)]!r} is {excess:.3g} uses {side} its Quota."

    def term(self, situation: Situation, before: Terms, stakes: float, dim: int) -> Term:
        term = super().term(situation, before, stakes, dim)
        assert term.limit is not None
        assert term.prices is not None
        if before.cap is None:
            if not (self.lent or self.withheld.any() or self._may_jam(term.limit.most)):
                return term
            # Prices would otherwise rise for only the few groups that each try overuses.
            barred = (self._signs > 0) & ((aim := self._in_turn(term.limit.most)) < 1)
            return term._replace(prices=term.prices + self.rows.spread(_URGENT * stakes * barred, dim), aim=aim)
        # Groups must queue for the few moves, so the one with the least room left must come first, and early.
        wait = np.abs(self.rate) * before.rounds_to_replace(len(self._names)) + 1
        urgency = np.maximum(1 - term.limit.most / np.minimum(wait, self.reserve + 1), 0.0) ** 2
        # Served one after another, would any come close to missing its turn?
        turns = np.sort(term.limit.most[self._signs < 0] / -self.rate[self._signs < 0])
        pressing = bool((turns < np.arange(len(turns)) / max(before.cap, 1) + 2).any())
        prices = term.prices + self.rows.spread(_URGENT * stakes * urgency, dim)
        return term._replace(prices=prices, aim=term.limit.most, pressing=pressing)

    def counts(self, situation: Situation) -> Floats | None:
        if not len(situation.exclude):
            return None
        available = np.ones(self._dim)
        available[situation.exclude] = 0.0
        return np.asarray(self.rows.apply(available) != 0, dtype=np.float64)

    def inherit(self, previous: Self, source: Indices) -> None:
        places = {key: row for row, key in enumerate(previous._keys())}
        self.take_over(previous, [places.get(key, -1) for key in self._keys()])

    def standing(self) -> tuple[dict[str, Any], str]:
        keys, off = self._keys(), self.used - self.earned
        uses = {name: int(abs(used)) for (_, name), used in zip(keys, self.used, strict=True)}
        worst = [row for row in np.argsort(-off, kind="stable") if off[row] >= 1 - 1e-9]
        behind, ahead = ({keys[i][1]: round(float(off[i]), 9) for i in worst if keys[i][0] == side} for side in (-1, 1))
        parts = [
            f"{len(each):,} of {len(uses):,} groups are {word}, by at most {max(each.values()):.3g} of the "
            f"{self.reserve[0]:g} uses allowed: {abridged(list(each))}."
            for word, each in (("behind", behind), ("ahead", ahead))
            if each
        ]
        text = " ".join(parts) or "no group is more than one use outside its limits."
        owed, allowed = (
            {
                name: round(abs(earned), 9)
                for (sign, name), earned in zip(keys, self.earned.tolist(), strict=True)
                if sign == side
            }
            for side in (-1, 1)
        )
        return {"uses": uses, "owed": owed, "allowed": allowed, "behind": behind, "ahead": ahead}, text

    def _may_jam(self, room: Floats) -> bool:
        """Return whether the ceilings leave too few elements for an action, unless groups cut into their cushions."""
        if self._signs[-1] < 0 or self._needed <= 0:
            return False
        free = np.minimum(np.maximum(room[-len(self._names) :] - _CUSHION, self.rate[-1]) // 1, self._sizes)
        return bool(free.sum() < self._needed)

    def _in_turn(self, room: Floats) -> Floats:
        """Return aims that serve the earliest deadlines first, for an account with little of the slack left.

        Margins would not do: with so little room, two groups soon come due in a round that can serve only one.
        """
        count, aim = len(self._names), room.copy()
        turns = np.minimum(np.ceil(np.abs(self.rate)) + 1, self._sizes.max())
        owed, free = (
            np.zeros(count),
            np.minimum(self._sizes, np.floor(room[-count:]) if self._signs[-1] > 0 else np.inf),
        )
        if self._signs[0] < 0:
            # As many uses as the floors need in an average round go to the groups with the least room.
            left = room[:count, None] + (uses := np.arange(turns[0]))
            due = (left < _CUSHION) & (uses < free[:, None])
            owed = _lowest(left, due, math.ceil(-self.rate[0] * count - 1e-9))
            aim[:count] = np.minimum(room[:count], -owed)
        if self._signs[-1] > 0:
            # A group may cut into its cushion only if it is among those with the most room that can fill an action.
            left = room[-count:, None] - (uses := np.arange(turns[-1]) + owed[:, None]) - 1
            spared = owed + _lowest(-left, uses < free[:, None], max(self._most_chosen - int(owed.sum()), 0))
            aim[-count:] = np.minimum(room[-count:], np.maximum(spared, np.floor(room[-count:] - _CUSHION)))
        return aim

    def _keys(self) -> list[tuple[float, Label]]:
        return [(sign, self._names[row % len(self._names)]) for row, sign in enumerate(self._signs.tolist())]


def _lowest(table: Floats, among: Mask, count: int) -> Floats:
    """Return for each row how many it has of the table's `count` lowest entries among these."""
    rows = np.nonzero(among)[0][np.argsort(table[among], kind="stable")[:count]]
    return np.bincount(rows, minlength=len(table)).astype(np.float64)
