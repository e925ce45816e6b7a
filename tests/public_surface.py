"""The public API as lines of text, and which changes to them break a program.

`public_api.txt` records what is released. At a release, run this file to write it anew.
"""

import dataclasses
import inspect
import re
from functools import cached_property
from itertools import takewhile
from pathlib import Path

import click

import cpmkit as ck
import cpmkit.testing
from cpmkit.cli.main import main

RELEASED = Path(__file__).with_name("public_api.txt")
# cpmkit makes these, and users only read them, so their constructors may change.
RESULTS = {
    *("ComparedRun", "Comparison", "Decision", "Failure", "Identification", "Migration", "Observer", "ObserverSet"),
    *("PluginInfo", "Prediction", "Record", "Run", "Study", "Table"),
    *("Evaluation", "Explanation", "Gain", "LocalCopy", "Standing", "Sweep"),
}
# What a subclass writes or calls, though its name is private.
HOOKS = {
    "Learner": {
        *("_choose", "_learn", "_believed_best", "_opened", "_closed", "_stretch", "_inherit", "_options"),
        *("_require", "_require_negative_weights", "_keep_memos", "_untied"),
    },
    "OracleSpec": {"_build_solver"},
}


def bare(base, *arguments):
    """Return an instance of a subclass that adds nothing."""
    return type("Bare", (base,), dict.fromkeys(base.__abstractmethods__))(*arguments)


def samples():
    """Return instances of the base classes, which show the attributes that a subclass reads or sets."""
    oracle = ck.make_oracle(ck.TopK(3, 1), outcomes=ck.Rewards())
    return {
        "Environment": bare(ck.Environment, [0.5]),
        "Learner": bare(ck.Learner, oracle),
        "OracleSpec": bare(ck.OracleSpec, oracle.problem),
        "Outcomes": ck.Rewards(),
        "Problem": type("Bare", (ck.Problem,), {})(3),
        "Solver": bare(ck.Solver, oracle.problem),
        "View": oracle.view(oracle.index([0])),
    }


def signature(function):
    """Names, kinds and defaults, without the annotations, whose text differs between versions of Python."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(plain)))


def same_shape(kind, base, member):
    ours, theirs = getattr(kind, member), getattr(base, member)
    return not (inspect.isfunction(ours) and inspect.isfunction(theirs)) or signature(ours) == signature(theirs)


def is_public(kind):
    return kind.__name__ in ck.__all__ and getattr(ck, kind.__name__) is kind


def class_lines(name, kind, *, inherited=True, sample=None):
    bases = [base for base in kind.__mro__[1:] if base in (ValueError, OSError) or is_public(base)]
    yield f"class {name}({', '.join(base.__name__ for base in bases)})"
    if inspect.isabstract(kind) or sample is not None:
        yield f"abstract {name}({', '.join(sorted(getattr(kind, '__abstractmethods__', ())))})"
    fields = getattr(kind, "_fields", [])
    if dataclasses.is_dataclass(kind):
        fields = [each.name for each in dataclasses.fields(kind)]
    yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    if (inspect.isfunction(kind.__init__) or issubclass(kind, tuple)) and name not in RESULTS:
        yield f"{name}{signature(kind)}"
    for member in sorted({*dir(kind), *dir(sample)} - {*fields}):
        if member.startswith(("_", "test_")) and member not in HOOKS.get(name, ()):
            continue
        if not inherited and any(same_shape(kind, base, member) for base in bases if hasattr(base, member)):
            continue
        value = inspect.getattr_static(kind, member, None)
        if inspect.isfunction(value) or isinstance(value, classmethod | staticmethod):
            yield f"{name}.{member}{signature(getattr(kind, member))}"
        elif isinstance(value, property | cached_property) or sample is not None:
            yield f"{name}.{member}"


def command_lines(command, path):
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_lines(command.get_command(context, name), f"{path} {name}")
        return
    words = [
        word if each.required else f"{word}={each.to_info_dict()['default'] or None}"
        for each in command.params
        for word in each.opts
    ]
    options = [word for word in words if word.startswith("-")]
    yield f"$ {path}({', '.join([*(word for word in words if word not in options), '*', *options])})"


def current_lines(*, inherited=True):
    instances = samples()
    for module, prefix in ((ck, ""), (cpmkit.testing, "testing.")):
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if inspect.isclass(value) and value.__module__.startswith("cpmkit"):
                yield from class_lines(prefix + name, value, inherited=inherited, sample=instances.get(name))
            else:
                yield prefix + name + (signature(value) if inspect.isfunction(value) else "")
    yield from command_lines(main, "cpmkit")


def breaks(released, current):
    """Return the released lines that the current ones no longer honour."""
    now = dict(map(parsed, current))
    return [line for line in released if not honoured(*parsed(line), now)]


def parsed(line):
    """Return a line's name with its bracket, if it has one, and the entries in the brackets."""
    name, bracket, rest = line.partition("(")
    return name + bracket, [each for each in re.split(r", (?![^(\[]*[)\]])", rest[:-1]) if each]


def honoured(name, old, now):
    if name.startswith("abstract "):
        # Each new one is a method that users' subclasses lack.
        return set(now.get(name, [])) <= set(old)
    if name not in now:
        return False
    if name.startswith("class "):
        return set(old) <= set(now[name])
    return takes_the_same_calls(old, now[name])


def takes_the_same_calls(old, new):
    before, after = (dict(each.partition("=")[::2] for each in entries if each != "*") for entries in (old, new))
    by_position = positional(old)
    return (
        positional(new)[: len(by_position)] == by_position
        and [name for name in after if name in before] == list(before)
        and all(default in ("", after[name]) for name, default in before.items())
        and all(default or name.startswith("*") for name, default in after.items() if name not in before)
    )


def positional(entries):
    return [each.partition("=")[0] for each in takewhile(lambda each: not each.startswith("*"), entries)]


if __name__ == "__main__":
    if broken := breaks(RELEASED.read_text(encoding="utf-8").splitlines(), current_lines()):
        raise SystemExit("\n".join(["These are released, and must keep working:", *broken]))
    RELEASED.write_text("".join(f"{line}\n" for line in current_lines(inherited=False)), encoding="utf-8")
