"""Locks that a forked process can use, since a fork waits until no other thread holds one."""

import os
import threading
import weakref
from _thread import RLock

_LOCKS: "weakref.WeakValueDictionary[int, ForkSafeLock]" = weakref.WeakValueDictionary()
_TAKEN: list["ForkSafeLock"] = []
# Two threads that fork at once must not each hold some of the locks.
_FORKING = threading.Lock()


class ForkSafeLock(RLock):  # type: ignore[misc]
    """A re-entrant lock. What it guards never reaches a child process half changed. A copy of it is a new lock."""

    def __init__(self) -> None:
        _LOCKS[id(self)] = self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ForkSafeLock, ()


def _take_all() -> None:
    _FORKING.acquire()
    # Other threads may make more while this one waits.
    while new := {each() for each in _LOCKS.valuerefs()}.difference([None, *_TAKEN]):
        for lock in filter(None, new):
            lock.acquire()
            _TAKEN.append(lock)


def _release_all() -> None:
    while _TAKEN:
        _TAKEN.pop().release()
    _FORKING.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
