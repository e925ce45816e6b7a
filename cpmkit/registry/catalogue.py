"""Problems, backends, learners and feedback models by name.

The first to claim a name keeps it: cpmkit itself, then installed plugins by distribution, then those that the program
registered. Installed plugins are imported only once something is wanted that cpmkit itself does not have.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from types import SimpleNamespace
from typing import Any, cast

from cpmkit.core.backend import Backend
from cpmkit.core.errors import InputError, UnsupportedError, did_you_mean
from cpmkit.core.feedback.models import Feedback
from cpmkit.core.learner import Learner
from cpmkit.core.problem import Problem
from cpmkit.registry import builtin
from cpmkit.registry.hooks import hookimpl
from cpmkit.registry.plugin import BASES, HOOKS, PLUGIN_ERRORS, Kind, Plugin, described, name_of

BUILT_IN = Plugin("cpmkit", "cpmkit").attach(builtin)

# In a stored file, one of these names without the mark "newer" is that of a plugin's class, which had it first.
_NEWER = frozenset({"Greedy", "Balaton", "ESCB", "IDS", "Slate"})

_version_of = cache(metadata.version)
_imported: dict[metadata.EntryPoint, Plugin] = {}
_registered: dict[str, Plugin] = {}


@dataclass(frozen=True, kw_only=True)
class PluginInfo:
    """One line of `list_plugins`.

    Attributes:
        kind: `"problem"`, `"backend"`, `"learner"` or `"feedback"`; or `"plugin"` for a fault of the plugin itself.
        name: The name to use it by.
        plugin: The entry point's name, or the one that `register_plugin` returned.
        distribution: The installed package that supplies it. None if the program registered it.
        version: That package's version.
        unusable: Why it cannot be used, or None if it can.
    """

    kind: str
    name: str
    plugin: str
    distribution: str | None
    version: str | None
    unusable: str | None


def list_plugins() -> list[PluginInfo]:
    """List every problem, backend, learner and feedback model, cpmkit's own included, then every fault of a plugin.

    Examples:
        >>> [each.name for each in list_plugins() if (each.kind, each.plugin) == ("backend", "cpmkit")]
        ['native', 'scipy', 'ortools', 'pulp', 'enumeration', 'function']
    """
    found = [
        _info(kind, name_of(item), plugin, clash or (why_unusable(item) if kind == "backend" else None))
        for kind in HOOKS
        for plugin, item, clash in _claims(kind)
    ]
    for plugin in plugins():
        faults = [*plugin.faults, *(fault for kind in HOOKS for fault in plugin.offer(kind).faults)]
        found += [_info("plugin", plugin.name, plugin, fault) for fault in faults]
    return found


def register_plugin(plugin: object, *, name: str | None = None) -> str:
    """Register a plugin for this process without packaging it, and return the name that `unregister_plugin` takes.

    Args:
        plugin: A module or an object with hooks. Or, without hooks: a backend, the class of a problem, a learner or a
            feedback model, or a list of these.
        name: By default, that of the module, or of the first item.

    Raises:
        InputError: If a hook is misspelt or fails, or a name is taken. Nothing is registered then.

    Examples:
        >>> class Pair(Problem): ...
        >>> register_plugin(Pair)
        'Pair'
        >>> [each.kind for each in list_plugins() if each.name == "Pair"]
        ['problem']
        >>> unregister_plugin("Pair")
    """
    name = _default_name(plugin) if name is None else name
    if name in _registered:
        if _registered[name].source == plugin:
            return name
        raise InputError(f"A plugin {name!r} is registered already. Call unregister_plugin({name!r}) first.")
    new = Plugin(name).attach(_with_hooks(plugin))
    new.source = plugin
    faults = [*new.faults]
    for kind in HOOKS:
        faults += new.offer(kind).faults
        if new.offer(kind).items:
            faults += [clash for owner, _, clash in _claims(kind, new) if clash and owner is new]
    if faults:
        raise InputError(f"The plugin {name!r} was not registered. {' '.join(faults)}")
    _registered[name] = new
    return name


def unregister_plugin(plugin: object) -> None:
    """Undo `register_plugin`, given the plugin or its name. Oracles and learners that exist keep working."""
    name = next((name for name, each in _registered.items() if plugin in (name, each.source)), None)
    if name is None:
        raise InputError(
            f"{plugin!r} was not registered by register_plugin; these were: {list(_registered)}. "
            "To remove an installed plugin, uninstall its package."
        )
    del _registered[name]


def backends() -> list[Backend]:
    """Return the registered backends, the built-in ones first."""
    return [item for _, item in supplied("backend")]


def backend_named(name: str) -> Backend:
    """Return the backend registered under this name."""
    return cast("Backend", _named("backend", name))


def problem_class(name: str) -> type[Problem]:
    """Return the problem registered under this name."""
    return cast("type[Problem]", _named("problem", name))


def learner_class(name: str) -> type[Learner]:
    """Return the learner registered under this name."""
    return cast("type[Learner]", _named("learner", name))


def feedback_class(name: str) -> type[Feedback]:
    """Return the feedback model registered under this name."""
    return cast("type[Feedback]", _named("feedback", name))


def is_newer(item: type) -> bool:
    """Return whether a file must mark this class's name, to tell it from that of a plugin in an older file."""
    return name_of(item) in _NEWER and any(item in BUILT_IN.offer(kind).items for kind in ("problem", "learner"))


def stored_class(kind: Kind, name: str, *, newer: bool) -> Any:
    """Return the class that a file names. `newer` is what `is_newer` said when it was written."""
    if not is_newer(found := _named(kind, name)) or newer:
        return found
    for plugin, item, _ in _claims(kind):
        if plugin is not BUILT_IN and name in (name_of(item), item.__name__):
            return item
    raise InputError(
        f"Its {kind} {name!r} is a plugin's, not cpmkit's own of that name. Install that plugin, or register its "
        f'class {name} with a name of its own, such as name = "My{name}".{broken_plugins(kind)}'
    )


def supplied(kind: Kind) -> Iterator[tuple[Plugin, Any]]:
    """Yield everything of one kind that holds its name, with its plugin."""
    return ((plugin, item) for plugin, item, clash in _claims(kind) if not clash)


def why_unusable(backend: Backend) -> str | None:
    """Return why this backend cannot run here, or None."""
    try:
        reason = backend.unusable()
    except PLUGIN_ERRORS as error:
        return f"Its unusable() failed with {described(error)}."
    return str(reason) if reason else None


def broken_plugins(kind: Kind) -> str:
    """Return a new line for each fault that may have cost something of this kind its place."""
    faults = [(plugin, fault) for plugin in plugins() for fault in (*plugin.faults, *plugin.offer(kind).faults)]
    faults += [(plugin, clash) for plugin, _, clash in _claims(kind) if clash]
    return "".join(f"\nThe plugin {plugin.name!r} is broken: {fault}" for plugin, fault in faults)


def _named(kind: Kind, name: str) -> Any:
    known = []
    for _, item in supplied(kind):
        if name_of(item) == name:
            return item
        known.append(name_of(item))
    raise (UnsupportedError if kind == "backend" else InputError)(
        f"There is no {kind} {name!r}.{did_you_mean(name, known)} Choose from {', '.join(known)}; "
        f"or install or register the plugin that supplies it.{broken_plugins(kind)}"
    )


def _claims(kind: Kind, *candidates: Plugin) -> Iterator[tuple[Plugin, Any, str | None]]:
    """Yield each item with its plugin and, if an earlier one holds its name, a sentence that says so."""
    holders: dict[str, tuple[Plugin, Any]] = {}
    for plugin in plugins(*candidates):
        for item in plugin.offer(kind).items:
            if name_of(item) not in holders:
                holders[name_of(item)] = plugin, item
                yield plugin, item, None
            elif holders[name_of(item)][1] is not item:
                holder = holders[name_of(item)][0]
                owner = holder.distribution or f"the plugin {holder.name!r}"
                yield plugin, item, f"The {kind} name {name_of(item)!r} is taken by {owner}. Rename one of the two."


def plugins(*candidates: Plugin) -> Iterator[Plugin]:
    """Yield cpmkit itself, then each installed plugin as it is imported, then the registered ones."""
    yield BUILT_IN
    for entry in _entry_points():
        if entry not in _imported:
            _imported[entry] = Plugin.from_entry_point(entry)
        yield _imported[entry]
    yield from (*_registered.values(), *candidates)


@cache
def _entry_points() -> list[metadata.EntryPoint]:
    # Sorted, so that which of two plugins keeps a name does not depend on the file system.
    return sorted(metadata.entry_points(group="cpmkit"), key=lambda each: (getattr(each.dist, "name", ""), each.name))


def _info(kind: str, name: str, plugin: Plugin, unusable: str | None) -> PluginInfo:
    version = _version_of("cpmkit") if plugin is BUILT_IN else plugin.version
    return PluginInfo(
        kind=kind, name=name, plugin=plugin.name, distribution=plugin.distribution, version=version, unusable=unusable
    )


def _kind_of(item: object) -> Kind | None:
    given = item if isinstance(item, type) else type(item)
    return next((kind for kind, base in BASES.items() if issubclass(given, base)), None)


def _default_name(plugin: object) -> str:
    first = plugin[0] if isinstance(plugin, list | tuple) and plugin else plugin
    return str((name_of(first) if _kind_of(first) else getattr(first, "__name__", None)) or type(first).__name__)


def _with_hooks(plugin: object) -> object:
    """Wrap bare items in the hooks that list them."""
    if isinstance(plugin, str):
        raise InputError(f"register_plugin takes the plugin itself, not a name. Import {plugin} and pass the module.")
    if not isinstance(plugin, list | tuple) and _kind_of(plugin) is None:
        return plugin
    items = list(plugin) if isinstance(plugin, list | tuple) else [plugin]
    if strays := [item for item in items if _kind_of(item) is None]:
        raise InputError(
            f"{strays[0]!r} is no problem class, backend, learner class or feedback class. Nothing was registered."
        )

    def hook(kind: Kind) -> Any:
        return hookimpl(lambda: [item for item in items if _kind_of(item) == kind])

    return SimpleNamespace(**{name: hook(kind) for kind, name in HOOKS.items()})
