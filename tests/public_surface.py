"""What the manual shows as lines of text, and which changes to them break a program.

`public_api.txt` records it. After adding to the API, run this file to write that anew.
"""

import inspect
import re
from functools import cached_property
from itertools import takewhile
from pathlib import Path

import click

import cpmkit as ck
import cpmkit.testing
from cpmkit.cli.main import main

ROOT = Path(ck.__file__).parents[1]
RECORD = Path(__file__).with_name("public_api.txt")
REFERENCE = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in sorted((ROOT / "docs").glob("*.md")))
# cpmkit makes these, and users only read them, so their constructors may change.
RESULTS = {
    *("ComparedRun", "Comparison", "Decision", "Failure", "Identification", "Migration", "Observer", "ObserverSet"),
    *("PluginInfo", "Prediction", "Record", "Run", "Study", "Table"),
    *("Evaluation", "Explanation", "Gain", "LocalCopy", "Report", "Situation", "Standing", "Sweep"),
}
# Subclasses of these write or call private names, where a page says so.
WITH_HOOKS = {"Learner", "GuessingLearner", "OracleSpec"}


def is_shown(name, kind, member):
    """Whether the reference has an entry for a class's own member, or another page names it as a hook."""
    if member.startswith("_"):
        return name in WITH_HOOKS and bool(re.search(rf"(?:def |`|self\.){member}\b(?!_)", MANUAL))
    options = re.search(rf"^::: cpmkit\.{name}\n((?: .*\n)*)", REFERENCE, re.MULTILINE)
    if options and (listed := re.search(r"members: (false|\[[^]]*])", options[1])):
        return member in re.findall(r"\w+", listed[1])
    hidden = re.findall(r'"!(\^[^"]*)"', (ROOT / ".mkdocs.yml").read_text(encoding="utf-8"))
    value = vars(kind)[member]
    return bool(getattr(value, "__func__", value).__doc__) and not any(re.search(each, member) for each in hidden)


def attributes_of(kind):
    section = re.search(r"^Attributes:\n((?: .*\n?)*)", inspect.cleandoc(kind.__doc__ or ""), re.MULTILINE)
    return re.findall(r"^    (\w+):", section[1], re.MULTILINE) if section else []


def signature(function):
    """Names, kinds and defaults, without the annotations, whose text differs between versions of Python."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(plain)))


def is_public(kind):
    return kind.__name__ in ck.__all__ and getattr(ck, kind.__name__) is kind


def class_lines(name, kind):
    bases = [base for base in kind.__mro__[1:] if base in (ValueError, OSError) or is_public(base)]
    yield f"class {name}({', '.join(base.__name__ for base in bases)})"
    if inspect.isabstract(kind):
        yield f"abstract {name}({', '.join(sorted(kind.__abstractmethods__))})"
    yield from (f"{name}.{attribute}" for attribute in attributes_of(kind))
    if (inspect.isfunction(kind.__init__) or issubclass(kind, tuple)) and name not in RESULTS:
        yield f"{name}{signature(kind)}"
    for member, value in sorted(vars(kind).items()):
        is_method = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod)
        if member.startswith(("__", "test_")) or not (is_method or isinstance(value, property | cached_property)):
            continue
        if is_shown(name, kind, member):
            yield f"{name}.{member}{signature(getattr(kind, member)) if is_method else ''}"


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


def current_lines():
    for module, prefix in ((ck, ""), (cpmkit.testing, "testing.")):
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if inspect.isclass(value) and value.__module__.startswith("cpmkit"):
                yield from class_lines(prefix + name, value)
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
    if broken := breaks(RECORD.read_text(encoding="utf-8").splitlines(), current_lines()):
        raise SystemExit(
            "\n".join(["These would break. Keep them, or delete their lines and give the changelog a step:", *broken])
        )
    RECORD.write_text("".join(f"{line}\n" for line in current_lines()), encoding="utf-8")
