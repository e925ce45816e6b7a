"""Observer sets: a few actions whose feedback, taken together, tells all actions apart."""

from cpmkit.core.observers.construction import chosen_observers, find_observers
from cpmkit.core.observers.observer_set import Observer, ObserverSet

__all__ = ["Observer", "ObserverSet", "chosen_observers", "find_observers"]
