"""A study's lasting changes, as the commands word them."""

from dataclasses import asdict
from typing import Any, NamedTuple

from cpmkit.core.decision import Change
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.io.names import label_text
from cpmkit.study.study import Study

_MOST_SHOWN = 5
# Further values may move the round in which a change is thought to have begun.
_SAME_ONSET = 10


class DatedChange(NamedTuple):
    """A change, and the key of the decision that first showed it."""

    change: Change
    key: str | None

    def __str__(self) -> str:
        change = self.change
        who, how = "Everything" if change.item is None else label_text(change.item), "rose" if change.rose else "fell"
        when = f"decision {change.round:,}" if change.round > 0 else "a round before the study's first"
        when += f" ({self.key})" * bool(self.key)
        return f"{who} {how} from {change.before:.3g} to {change.after:.3g}, starting with {when}."

    @property
    def data(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self.change) | {"key": self.key}

    def repeats(self, earlier: "DatedChange") -> bool:
        """Return whether this is the same change as one that was found with fewer values."""
        ours, theirs = self.change, earlier.change
        return (ours.item, ours.rose) == (theirs.item, theirs.rose) and abs(ours.round - theirs.round) <= _SAME_ONSET


def dated_changes(study: Study) -> list[DatedChange]:
    """Return them with the latest first, or none for a learner that looks for none."""
    try:
        return [DatedChange(each, _key(study, each.round)) for each in study.changes()]
    except IncompatibleError:
        return []


def change_lines(changes: list[DatedChange], kind: str = "Lasting", *, everything: bool = False) -> list[str]:
    """Return a title and a line for each of the latest, or nothing."""
    shown = changes if everything else changes[:_MOST_SHOWN]
    title = f"{kind} changes" + f", the latest {len(shown)} of {len(changes):,}" * (len(shown) < len(changes))
    return [f"{title}:", *(f"  {each}" for each in shown)] if changes else []


def _key(study: Study, number: int) -> str | None:
    try:
        return study.record(number).key
    except InputError:
        # It began in an imported log, or before the learner was put into the study.
        return None
