"""Saved state can gain fields and rename attributes, and old files still open."""

import pytest

import cpmkit as ck
from cpmkit.core.state import Format, Stateful


class First(Stateful):
    _format = Format("counter", {"count": "count"})
    count = 3


class Third(Stateful):
    _format = Format(
        "counter",
        {"count": "_renamed", "step": "step"},
        lambda state: state | {"step": 1},
        lambda state: state | {"count": 10 * state["count"]},
    )
    _renamed, step = 70, 5


class Plugin(Third):
    saved = ("_own",)
    _own = "kept"


def test_a_state_without_a_version_goes_through_every_upgrade_and_is_left_as_it_was():
    old = First().snapshot()
    (new := Third()).restore(old)
    assert (new._renamed, new.step, old) == (30, 1, {"count": 3})


def test_a_present_state_goes_through_no_upgrade():
    (copy := Third()).restore(Third().snapshot())
    assert (copy._renamed, copy.step) == (70, 5)


def test_a_subclass_keeps_its_saved_names_across_upgrades_of_its_base():
    (plugin := Plugin()).restore({"count": 3, "own": "from the file"})
    assert (plugin._renamed, plugin._own) == (30, "from the file")


def test_a_newer_state_asks_for_a_newer_release():
    with pytest.raises(ck.InputError, match=r"counter has version 3.*Upgrade cpmkit"):
        First().restore(Third().snapshot())
