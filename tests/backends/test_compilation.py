"""What numba needs from its surroundings."""

import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from numba.extending import is_jitted

import cpmkit as ck

SOLVE = """
import sys
import cpmkit as ck
assert ck.__file__.startswith(sys.argv[1]), ck.__file__
oracle = ck.make_oracle(ck.SpanningTrees([(0, 1), (1, 2), (0, 2)]), backend="native")
assert oracle.argmin([3, 1, 2]).action.tolist() == [1, 2]
from cpmkit.backends.native import assignment, spanning_trees
assert not assignment._cheapest.signatures, "a kernel that was not needed was compiled"
print(sum(spanning_trees._join.stats.cache_hits.values()))
"""


def install(folder):
    source = Path(ck.__file__).parent
    return shutil.copytree(source, folder / "cpmkit", ignore=shutil.ignore_patterns("__pycache__"))


def cache_hits(folder, home):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    command = [sys.executable, "-c", SOLVE, str(folder)]
    done = subprocess.run(
        command, cwd=folder, env=environment | {"HOME": str(home)}, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    return int(done.stdout)


def test_compiling_is_announced_once_and_a_read_only_array_needs_none_of_its_own(tmp_path):
    script = """
import logging, numpy as np, cpmkit as ck
from cpmkit.backends.native import top_k
logging.basicConfig(level=logging.INFO)
oracle, weights = ck.make_oracle(ck.TopK(3, 1)), np.arange(3.0)
oracle.argmin_batch([weights]), oracle.argmin(weights)
weights.setflags(write=False)
assert (oracle.argmin(weights).cost, len(top_k._cheapest.signatures)) == (0, 1)
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    runs = [
        subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True) for _ in "12"
    ]
    assert [each.stderr.count(b"is compiling") for each in runs] == [1, 0]


def test_a_second_process_loads_kernels_from_the_cache(tmp_path):
    install(tmp_path)
    assert [cache_hits(tmp_path, tmp_path) for _ in range(2)] == [0, 1]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_replaced(tmp_path, pattern):
    install(tmp_path)
    cache_hits(tmp_path, tmp_path)
    for file in tmp_path.rglob(pattern):
        file.write_bytes(file.read_bytes()[:40])
    assert [cache_hits(tmp_path, tmp_path) for _ in range(2)] == [0, 1]


def test_it_solves_where_the_caches_files_cannot_be_read_or_replaced(tmp_path):
    install(tmp_path)
    cache_hits(tmp_path, tmp_path)
    for file in list(tmp_path.rglob("*.nb[ic]")):
        file.unlink()
        file.mkdir()
    assert cache_hits(tmp_path, tmp_path) == 0


def test_it_solves_where_neither_the_package_nor_home_can_be_written_to(tmp_path):
    # Permissions do not stop root, but a file where a folder must go stops everyone.
    for module in install(tmp_path).rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    assert cache_hits(tmp_path, tmp_path / "home") == 0
    assert not list(tmp_path.rglob("*.nbi"))


def test_no_kernel_calls_one_in_another_file_whose_changes_its_cache_would_miss():
    package = Path(ck.__file__).parent
    sources = [path for path in package.rglob("*.py") if "@compiled" in path.read_text(encoding="utf-8")]
    modules = [import_module(".".join(path.relative_to(package.parent).with_suffix("").parts)) for path in sources]
    kernels = [each.py_func for module in modules for each in vars(module).values() if is_jitted(each)]
    calls = [
        (kernel.__module__, callee.py_func.__module__)
        for kernel in kernels
        for callee in map(kernel.__globals__.get, kernel.__code__.co_names)
        if is_jitted(callee)
    ]
    assert calls
    assert [call for call in calls if call[0] != call[1]] == []
