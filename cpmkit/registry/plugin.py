"""One plugin, kept apart from all others so that its faults stay its own."""

import inspect
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from typing import Any, Literal, Self, TypeAlias

import pluggy

from cpmkit.core.backend import Backend
from cpmkit.core.errors import did_you_mean
from cpmkit.core.feedback.models import Feedback
from cpmkit.core.learner import Learner
from cpmkit.core.problem import Problem
from cpmkit.registry import hooks

Kind: TypeAlias = Literal["problem", "backend", "learner", "feedback"]

BASES: dict[Kind, type] = {"problem": Problem, "backend": Backend, "learner": Learner, "feedback": Feedback}
HOOKS: dict[Kind, str] = {kind: f"cpmkit_{kind}s" for kind in BASES}
# A script that was packaged by mistake may call sys.exit. Ctrl-C must still get through.
PLUGIN_ERRORS = (Exception, SystemExit)


@dataclass(frozen=True)
class Offer:
    """What one hook returned: the sound items, and a sentence on each fault."""

    items: tuple[Any, ...] = ()
    faults: tuple[str, ...] = ()


class Plugin:
    """An object with hooks. Each that lists things runs at most once, when its kind is first needed.

    Attributes:
        faults: What is wrong with the plugin as a whole.
    """

    def __init__(self, name: str, distribution: str | None = None, version: str | None = None) -> None:
        self.name, self.distribution, self.version = name, distribution, version
        self.source: object = None
        self.faults: list[str] = []
        self._manager = _new_manager()
        self._offers: dict[Kind, Offer] = {}

    @classmethod
    def from_entry_point(cls, entry: EntryPoint) -> Self:
        """Import an installed plugin. A failure becomes one of its `faults`."""
        plugin = cls(entry.name, *((entry.dist.name, entry.dist.version) if entry.dist else ()))
        try:
            source = entry.load()
        except PLUGIN_ERRORS as error:
            plugin.faults.append(f"Importing {entry.value} failed with {described(error)}.")
            return plugin
        return plugin.attach(source)

    def attach(self, source: object) -> Self:
        """Take the hooks of this module or object."""
        self.source = source
        manager = _new_manager()
        try:
            manager.register(source, self.name)
        except PLUGIN_ERRORS as error:
            self.faults.append(
                f"Its hooks were refused with {described(error)}. Only cpmkit_from_model takes arguments."
            )
            return self
        self._manager = manager
        marked = {caller.name for caller in manager.get_hookcallers(source) or ()}
        known = [*HOOKS.values(), "cpmkit_from_model"]
        for name in sorted(marked.difference(known)):
            hint = did_you_mean(name, known) or f" The hooks are {', '.join(known)}."
            self.faults.append(f"There is no hook {name!r}.{hint}")
        for name in sorted(set(known).intersection(dir(source)) - marked):
            self.faults.append(f"{name} is not marked as a hook. Put @cpmkit.hookimpl above it.")
        if not marked and not self.faults:
            self.faults.append(f"It has no hook. Define one of {', '.join(known)}, marked with @cpmkit.hookimpl.")
        return self

    def offer(self, kind: Kind) -> Offer:
        """Return what the plugin supplies of one kind."""
        if kind not in self._offers:
            self._offers[kind] = self._call(kind)
        return self._offers[kind]

    def from_model(self, model: Any, variables: dict[Any, Any]) -> Any:
        """Return the problem that the plugin makes of this model, or None."""
        return next(iter(self._manager.hook.cpmkit_from_model(model=model, variables=dict(variables))), None)

    def _call(self, kind: Kind) -> Offer:
        hook = HOOKS[kind]
        caller = getattr(self._manager.hook, hook)
        try:
            answers = caller()
        except PLUGIN_ERRORS as error:
            return Offer(faults=(f"{hook} failed with {described(error)}.",))
        # pluggy drops an answer of None, which here means a forgotten return.
        answers += [None] * (len(caller.get_hookimpls()) - len(answers))
        items, faults = [], []
        for answer in answers:
            if not isinstance(answer, list | tuple):
                faults.append(f"{hook} returned {_shown(answer)}. It must return a list.")
                continue
            for item in answer:
                if fault := fault_of(kind, item):
                    faults.append(f"{hook} lists {fault}")
                else:
                    items.append(item)
        return Offer(tuple(items), tuple(faults))


def fault_of(kind: Kind, item: Any) -> str | None:
    """Say why `item` cannot be registered as this kind, starting with what it is; or return None."""
    base = BASES[kind]
    is_subclass = isinstance(item, type) and issubclass(item, base)
    if kind == "backend" and not isinstance(item, base):
        cure = f"Give an instance: {item.__name__}()." if is_subclass else "Give an instance of a Backend subclass."
        return f"{_shown(item)}. {cure}"
    if kind != "backend" and not is_subclass:
        return f"{_shown(item)}. Give a subclass of {base.__name__}: the class itself."
    if inspect.isabstract(item):
        return f"{_shown(item)}, which is abstract. Define {', '.join(sorted(item.__abstractmethods__))}."
    name = name_of(item)
    if not isinstance(name, str) or not name.strip():
        return f"{_shown(item)}, which has no name. Set its class attribute `name` to a string."
    if kind == "backend" and name == "auto":
        return f"{_shown(item)}, named 'auto', which make_oracle reserves. Rename it."
    return None


def name_of(item: Any) -> Any:
    """Return the name under which something is registered. A feedback model's own `name` may mean anything."""
    is_feedback = isinstance(item, type) and issubclass(item, Feedback)
    return item.__name__ if is_feedback else getattr(item, "name", None)


def described(error: BaseException) -> str:
    """Show an error on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}".rstrip(".: ")


def _shown(item: object) -> str:
    if item is None:
        return "None"
    return f"the class {item.__name__}" if isinstance(item, type) else f"an instance of {type(item).__name__}"


def _new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("cpmkit")
    manager.add_hookspecs(hooks)
    return manager
