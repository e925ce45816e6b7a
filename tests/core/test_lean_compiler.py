"""Helpers of kernels, whose compiling leans on numba's internals."""

import gc
import math
import operator
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core import codegen
from numba.core.registry import cpu_target

from cpmkit.core.compiled import inlined


@inlined
def share(part, whole):
    return part / whole


@inlined
def shares(values, whole):
    return share(values[0], whole), share(values[1], 2)


def test_a_helper_gives_a_kernel_what_it_gives_python():
    kernel = numba.njit(lambda values: shares(values, 4))
    for values in np.array([1.0, 3.0]), np.array([1, 3]):
        assert kernel(values) == shares(values, 4) == (0.25, 1.5)


def test_a_helper_divides_by_zero_as_numpy_does():
    assert numba.njit(lambda whole: share(1.0, whole))(0.0) == math.inf


def test_a_helper_that_makes_an_array_is_refused():
    helper = inlined(lambda size: np.zeros(size)[0])
    with pytest.raises(numba.TypingError, match="NRT"):
        numba.njit(lambda: helper(1))()


def test_a_helper_is_compiled_once_for_constants_and_variables_at_any_depth(monkeypatch):
    @inlined
    def twice(number):
        return 2 * number

    @inlined
    def outer(number):
        return twice(number) + twice(1)

    linked, link = set(), codegen.JITCodeLibrary.add_linking_library
    monkeypatch.setattr(
        codegen.JITCodeLibrary, "add_linking_library", lambda self, other: (linked.add(other), link(self, other))
    )
    assert numba.njit(lambda number: outer(number) + twice(2))(3) == 12
    assert [each.name for each in linked].count("twice") == 1


@pytest.mark.parametrize("step", ["_optimize_final_module", "_finalize_final_module"])
def test_only_the_kernel_is_optimised_and_made_into_machine_code(monkeypatch, step):
    @inlined
    def helper(number):
        return number + 1

    names, original = [], getattr(codegen.JITCodeLibrary, step)
    monkeypatch.setattr(codegen.JITCodeLibrary, step, lambda self: (names.append(self.name), original(self)))
    kernel = numba.njit(lambda number: 2 * helper(number))
    assert kernel(1) == 4
    library = kernel.overloads[kernel.signatures[0]].library
    assert library.name in names
    assert "helper" not in names
    assert not [each.name for each in library.get_defined_functions() if "6helper" in each.name]


def test_an_operation_that_repeats_in_a_helper_is_typed_once(monkeypatch):
    helper, context = inlined(lambda number: number - number - number), cpu_target.typing_context
    callees, resolve = [], context.resolve_function_type
    monkeypatch.setattr(context, "resolve_function_type", lambda *call: callees.append(call[0]) or resolve(*call))
    assert numba.njit(lambda: helper(1.0))() == -1
    assert callees.count(context.resolve_value_type(operator.sub)) == 1


@pytest.mark.parametrize("collecting", [False, True])
def test_the_collector_is_left_as_it_was_even_if_compiling_fails(collecting):
    helper = inlined(lambda number: number.missing)
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(numba.TypingError, match="missing"):
            numba.njit(lambda: helper(1))()
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


def test_a_cached_kernel_is_used_until_a_helper_in_another_file_changes(tmp_path):
    top = "from cpmkit.core.compiled import in_place, inlined\n"
    (tmp_path / "whole.py").write_text(f"{top}from parts import scaled\n@in_place\ndef kernel(x): return scaled(x)")

    def run(factor):
        (tmp_path / "parts.py").write_text(f"{top}@inlined\ndef scaled(x): return {factor} * x")
        script = "from whole import kernel; print(kernel(1), len(kernel.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True).split()

    assert [run(2), run(2), run(3)] == [["2", "0"], ["2", "1"], ["3", "0"]]
