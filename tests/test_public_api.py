"""What users' programs rely on. After a deliberate addition, run this file to write the list anew."""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import click

import cpmkit as ck
import cpmkit.testing
from cpmkit.cli.main import main

PINNED = Path(__file__).with_name("public_api.txt")
REFERENCE = Path(__file__).resolve().parents[1] / "docs" / "api.md"


def signature(function):
    """Names, kinds and defaults, without the annotations, whose text differs between versions of Python."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(plain)))


def same_shape(kind, base, member):
    ours, theirs = getattr(kind, member), getattr(base, member)
    return not (inspect.isfunction(ours) and inspect.isfunction(theirs)) or signature(ours) == signature(theirs)


def class_lines(name, kind):
    bases = [base.__name__ for base in kind.__mro__[1:] if base is ValueError or base.__name__ in ck.__all__]
    yield f"class {name}({', '.join(bases)})"
    fields = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    if inspect.isfunction(kind.__init__) and kind.__module__.startswith("cpmkit") and name not in RESULTS:
        yield f"{name}{signature(kind)}"
    public = [base for base in kind.__mro__[1:] if base.__name__ in bases]
    for member in sorted(dir(kind)):
        value = inspect.getattr_static(kind, member)
        inherited = any(same_shape(kind, base, member) for base in public if hasattr(base, member))
        if member.startswith(("_", "test_")) or member in fields or inherited:
            continue
        if isinstance(value, property | cached_property):
            yield f"{name}.{member}"
        elif inspect.isfunction(value) or isinstance(value, classmethod | staticmethod):
            yield f"{name}.{member}{signature(getattr(kind, member))}"


def command_lines(command, path):
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_lines(command.get_command(context, name), f"{path} {name}")
    else:
        yield f"$ {path} {' '.join(option for each in command.params for option in each.opts)}".strip()


def current_lines():
    for module, prefix in ((ck, ""), (cpmkit.testing, "testing.")):
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if inspect.isclass(value) and value.__module__.startswith("cpmkit"):
                yield from class_lines(prefix + name, value)
            else:
                yield prefix + name + (signature(value) if inspect.isfunction(value) else "")
    yield from command_lines(main, "cpmkit")


# cpmkit makes these, and users only read them, so their constructors may change.
RESULTS = {
    *("ComparedRun", "Comparison", "Decision", "Failure", "Identification", "Migration", "Observer", "ObserverSet"),
    *("PluginInfo", "Prediction", "Record", "Run", "Study", "Table"),
}


def test_public_names_and_signatures_are_as_pinned():
    assert list(current_lines()) == PINNED.read_text(encoding="utf-8").splitlines()


def test_the_reference_lists_exactly_the_public_names():
    listed = re.findall(r"^(?:::: |- `)cpmkit\.(\w+)`?(?:$|:)", REFERENCE.read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(ck.__all__)


def test_importing_and_stating_a_problem_load_nothing_heavy():
    script = (
        "import json, sys, cpmkit as ck; ck.Matching(3, 3), ck.Thompson, ck.Study; print(json.dumps([*sys.modules]))"
    )
    loaded = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert not {"highspy", "matplotlib", "numba", "ortools", "pandas", "pulp"} & set(loaded)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in current_lines()), encoding="utf-8")
