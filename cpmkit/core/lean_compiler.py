"""Fits numba to kernels that are made of many small helpers, which halves its time over them. Import late.

This leans on numba's internals, and is the reason for the upper bound on its version.
"""

import gc
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from numba import extending
from numba.core import codegen, compiler, typed_passes, types, untyped_passes
from numba.core.registry import cpu_target


class _Typing:
    """numba's typing, which remembers its answers within one function: most operations repeat."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._resolved = cache(lambda callee, kinds, named: context.resolve_function_type(callee, kinds, dict(named)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, callee: Any, kinds: Any, named: Any) -> Any:
        return self._resolved(callee, tuple(kinds), tuple(dict(named).items()))


class InPlaceCompiler(compiler.Compiler):  # type: ignore[misc]
    """For functions that make no array, and have no inner function or comprehension."""

    def define_pipelines(self) -> list[Any]:
        self.state.typingctx = _Typing(self.state.typingctx)
        [pipeline] = super().define_pipelines()
        # These serve comprehensions and array expressions, which make arrays.
        needless = untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites
        pipeline.passes = [each for each in pipeline.passes if each[0] not in needless]
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        # Compiling makes millions of objects that stay in use, which the collector would go through again and again.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()

    # CPython maps and unmaps memory for each call across the end of a chunk of its stack. A huge frame gets a chunk
    # with room for all the calls below it.
    compile_extra.__code__ = compile_extra.__code__.replace(co_stacksize=2**16)


class _Unfinished(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that is only linked into its callers. numba would optimise it, and make machine code that never runs."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def register_helper(function: Callable[..., Any]) -> None:
    """Have a function compiled once for each set of types, and linked into the kernels that call it."""

    @cache
    def built(*kinds: Any) -> Any:
        flags, target = compiler.Flags(), cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
        flags.error_model, flags.nrt = "numpy", False
        library = _Unfinished(target.codegen(), function.__name__)
        return InPlaceCompiler(target.typing_context, target, library, kinds, None, flags, {}).compile_extra(function)

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = built(*signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)

    extending.type_callable(function)(lambda _: wraps(function)(lambda *kinds: built(*kinds).signature))
    extending.lower_builtin(function, types.VarArg(types.Any))(call)


def tie_cache_to(kernel: Any, *checksums: int) -> None:
    """Have a kernel compiled anew when any of these changes. numba itself looks only at the kernel's own file."""
    index = kernel._cache._cache_file  # noqa: SLF001
    index._source_stamp = index._source_stamp, checksums  # noqa: SLF001
