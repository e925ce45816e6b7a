"""Decisions as the bytes that a study stores, and back."""

import zlib
from functools import lru_cache
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.decision import Decision
from cpmkit.core.feedback.views import Rows, Singles, Total, View
from cpmkit.core.situation import USUAL, situation_from_state
from cpmkit.core.state import State
from cpmkit.saving.packing import pack, unpack
from cpmkit.study.history.epochs import Epoch

# The note on a decision that a local copy made.
LOCAL = {"local": True}
_INDEX, _FLOAT = np.dtype("<i8"), np.dtype("<f8")


class _Template:
    """Packs values that differ from an example only in their arrays' contents, several times as fast as `pack`."""

    def __init__(self, example: Any, numbers: int) -> None:
        packed = pack(example)
        self._head = packed[4 : len(packed) - 8 * numbers]
        self._checksum = zlib.crc32(self._head)

    def __call__(self, contents: bytes) -> bytes:
        return zlib.crc32(contents, self._checksum).to_bytes(4, "little") + self._head + contents


@lru_cache(maxsize=256)
def _values_template(size: int) -> _Template:
    return _Template(np.ones(size), size)


@lru_cache(maxsize=256)
def _decision_template(chosen: int, seen: int, summed: bool, local: bool) -> _Template:
    action, view = np.ones(chosen, _INDEX), {"summed": summed, "elements": np.ones(seen, _INDEX)}
    example = {"id": np.int64(0), "action": action, "probe": None, "silent": not seen, "memo": None}
    return _Template(example | {"situation": {}, "view": view} | (LOCAL if local else {}), 1 + chosen + seen)


def pack_values(values: Floats) -> bytes:
    """Return `pack(values)`."""
    return _values_template(len(values))(values.tobytes()) if values.dtype is _FLOAT else pack(values)


def pack_decision(decision: Decision, notes: State | None = None) -> bytes:
    """Return a decision's record: its `to_state`, its view, and the study's own notes on it."""
    view, action = decision.view, decision.action
    plain = (
        (not notes or notes == LOCAL)
        and decision.probe is None
        and decision.memo is None
        and decision.circumstances is USUAL
    )
    if plain and type(view) in (Singles, Total) and action.dtype is view.elements.dtype is _INDEX and len(action):
        template = _decision_template(len(action), len(view.elements), type(view) is Total, bool(notes))
        return template(decision.id.to_bytes(8, "little") + action.tobytes() + view.elements.tobytes())
    # A record without a situation is of format 1, which did not keep it.
    return pack({"situation": {}} | decision.to_state() | {"view": view_state(view)} | (notes or {}))


def unpack_record(packed: bytes, source: object) -> State:
    """Return a record, which a learner's `reopen` takes."""
    record: State = unpack(packed, source)
    record["id"] = int(record["id"])
    return record


def build_decision(record: State, epoch: Epoch) -> Decision:
    """Build a decision in the terms of the problem that it was made for."""
    action, probe, problem = np.asarray(record["action"], dtype=np.int64), record["probe"], epoch.problem
    action.setflags(write=False)
    view = epoch.oracle.view(action, probe) if record["view"] is None else build_view(record["view"])
    situation = situation_from_state(record.get("situation"), problem)
    return Decision(
        record["id"], action, probe, view, record["memo"], problem.labels, problem.outcome_labels, situation
    )


def view_state(view: View) -> State | None:
    """Describe a view, so that a decision can be shown without the feedback function that made it."""
    if type(view) not in (Singles, Total, Rows):
        # A problem's own kind of view may have checks of its own, so its oracle builds it again.
        return None
    if type(view) in (Singles, Total):
        return {"summed": type(view) is Total, "elements": view.elements}
    return dict(zip(("coefficients", "elements", "starts"), view.compressed(), strict=True))


def build_view(state: State) -> View:
    """Undo `view_state`."""
    if "summed" in state:
        return Total(state["elements"]) if state["summed"] else Singles(state["elements"])
    return Rows(state["coefficients"], state["elements"], state["starts"])
