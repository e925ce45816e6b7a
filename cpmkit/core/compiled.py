"""The one way to compile a kernel. Import this module, and any module of kernels, late: numba is slow to load."""

import gc
import logging
import pickle
import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import extending
from numba.core import codegen, compiler, event, typed_passes, types, untyped_passes
from numba.core.registry import cpu_target

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_LOG = logging.getLogger("cpmkit.compiling")


class _Notice(event.Listener):  # type: ignore[misc]
    """Says once why a first call takes seconds. Only a person who is waiting gets it as a warning."""

    _given = False

    def on_start(self, compiling: Any) -> None:
        if not self._given and compiling.data["dispatcher"] in _KERNELS:
            self._given, watched = True, "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
            level = logging.WARNING if watched else logging.INFO
            _LOG.log(level, "cpmkit is compiling what it needs. That takes a few seconds, and is kept for later runs.")

    def on_end(self, compiling: Any) -> None:
        pass


_KERNELS: set[Any] = set()
event.register("numba:compile", _Notice())


def compiled(function: Kernel, **options: Any) -> Kernel:
    """Compile on first call and cache on disk. The options are numba's.

    Kernels that call each other must share a file: a cached caller does not notice a change in another one.
    """
    # Python's check for division by zero would keep loops from being vectorised.
    build = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        kernel = build(cache=True)
        for file in Path(kernel.stats.cache_path).glob(f"*.{function.__name__}-*.nb[ic]"):
            # numba would fail on a file that a crash has cut short, in every process from then on.
            if not file.read_bytes().endswith(pickle.STOP):
                file.unlink()
    except (RuntimeError, OSError):
        # Where no cache can be kept, each process compiles for itself.
        kernel = build()
    _KERNELS.add(kernel)
    return cast("Kernel", kernel)


class _Typing:
    """numba's typing, which remembers its answers within one function: most operations repeat."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._resolved = cache(lambda callee, kinds, named: context.resolve_function_type(callee, kinds, dict(named)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, callee: Any, kinds: Any, named: Any) -> Any:
        return self._resolved(callee, tuple(kinds), tuple(dict(named).items()))


class _InPlaceCompiler(compiler.Compiler):  # type: ignore[misc]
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


def in_place(function: Kernel) -> Kernel:
    """Compile a kernel that makes no array. It then counts no references, and may take a `Bundle`."""
    return compiled(function, _nrt=False, no_cfunc_wrapper=True, pipeline_class=_InPlaceCompiler)


class _Unfinished(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that is only linked into its callers. numba would optimise it, and make machine code that never runs."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def inlined(function: Kernel) -> Kernel:
    """Let kernels call a function that makes no array, with all arguments by position. Python runs it as written."""

    @cache
    def built(*kinds: Any) -> Any:
        flags, target = compiler.Flags(), cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
        flags.error_model, flags.nrt = "numpy", False
        library = _Unfinished(target.codegen(), function.__name__)
        return _InPlaceCompiler(target.typing_context, target, library, kinds, None, flags, {}).compile_extra(function)

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = built(*signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)

    extending.type_callable(function)(lambda _: wraps(function)(lambda *kinds: built(*kinds).signature))
    extending.lower_builtin(function, types.VarArg(types.Any))(call)
    return function
