import importlib
import sys
from importlib import metadata
from textwrap import dedent
from types import SimpleNamespace

import pytest

from cpmkit.registry import catalogue


@pytest.fixture(autouse=True)
def _only_this_tests_plugins(tmp_path, monkeypatch):
    """Hide what is really installed, and forget what the test registers."""

    def entry_points(group):
        found = metadata.distributions(path=[str(tmp_path)])
        return [entry for each in found for entry in each.entry_points.select(group=group)]

    monkeypatch.setattr(catalogue, "metadata", SimpleNamespace(entry_points=entry_points, version=metadata.version))
    monkeypatch.setattr(catalogue, "_imported", {})
    monkeypatch.setattr(catalogue, "_registered", {})
    catalogue._entry_points.cache_clear()
    yield
    catalogue._entry_points.cache_clear()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay a one-module distribution out as pip would."""
    monkeypatch.syspath_prepend(tmp_path)
    modules = []

    def lay_out(name, source, version="1.2"):
        module = f"trial_{name}"
        (tmp_path / f"{module}.py").write_text("import cpmkit as ck\n" + dedent(source))
        info = tmp_path / f"{module}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: trial-{name}\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(f"[cpmkit]\n{name} = {module}\n")
        importlib.invalidate_caches()
        catalogue._entry_points.cache_clear()
        modules.append(module)
        return module

    yield lay_out
    for module in modules:
        sys.modules.pop(module, None)
