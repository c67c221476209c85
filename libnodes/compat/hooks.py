"""Lists the places where DaCe 2.0.0b2 is patched, and installs the patches.

A hook is a function whose first argument is the original function that it replaces.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.machinery
import inspect
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import dace

_VISITOR = "dace.frontend.python.newast:ProgramVisitor"
_GENERATOR = "dace.autodiff.backward_pass_generator:BackwardPassGenerator"
_REPLACEMENTS = "dace.frontend.common.op_repository:Replacements"

#: The patched functions of DaCe, as module:attribute, by the names that `hook` takes.
POINTS = {
    "function": f"{_REPLACEMENTS}.get",
    "operator": f"{_REPLACEMENTS}.getop",
    "method": f"{_REPLACEMENTS}.get_method",
    "attribute": f"{_REPLACEMENTS}.get_attribute",
    "ufunc": f"{_REPLACEMENTS}.get_ufunc",
    "global attribute": "dace.frontend.python.preprocessing:GlobalResolver.visit_Attribute",
    "program": f"{_VISITOR}.parse_program",
    "statement": f"{_VISITOR}.visit_TopLevel",
    "assignment": f"{_VISITOR}.visit_Assign",
    "augmented assignment": f"{_VISITOR}.visit_AugAssign",
    "result name": f"{_VISITOR}.get_target_name",
    "parsed call": f"{_VISITOR}.visit_Call",
    "call argument": f"{_VISITOR}._parse_function_arg",
    "name": f"{_VISITOR}.visit_Name",
    "field": f"{_VISITOR}.visit_Attribute",
    "subscript": f"{_VISITOR}.visit_Subscript",
    "index": f"{_VISITOR}._parse_subscript_slice",
    "argument types": "dace.frontend.python.parser:DaceProgram._get_type_annotations",
    "call arguments": "dace.frontend.python.parser:DaceProgram._create_sdfg_args",
    "has replacement": "dace.frontend.python.preprocessing:has_replacement",
    "mpi": "dace.frontend.python.preprocessing:mpi4py_is_usable",
    "cache key": "dace.frontend.python.cached_program:ProgramCacheKey.__init__",
    "environment": "dace.library:get_environment",
    "neighbours": "dace.sdfg.graph:deduplicate",
    "propagation": "dace.sdfg.propagation:propagate_subset",
    "state fusion": "dace.transformation.interstate.state_fusion:StateFusion.can_be_applied",
    "expand": "dace.sdfg.nodes:LibraryNode.expand",
    "gpu transformation": "dace.transformation.interstate.gpu_transform_sdfg:GPUTransformSDFG.apply",
    "fast implementations": "dace.transformation.auto.auto_optimize:set_fast_implementations",
    "replacement in code": "dace.sdfg.replace:replace_in_codeblock",
    "promotable scalars": "dace.transformation.passes.scalar_to_symbol:find_promotable_scalars",
    "code generator": "dace.codegen.targets.framecode:DaCeCodeGenerator.__init__",
    "gpu release": "dace.codegen.targets.cuda:CUDACodeGen.deallocate_array",
    "late size": "dace.sdfg.utils:is_nonfree_sym_dependent",
    "printed division": "dace.symbolic:sympy_intdiv_fix",
    "next states": "dace.sdfg.utils:get_next_nonempty_states",
    "frame code": "dace.codegen.targets.framecode:DaCeCodeGenerator.generate_code",
    "map entry": "dace.codegen.targets.cpu:CPUCodeGen._generate_MapEntry",
    "map exit": "dace.codegen.targets.cpu:CPUCodeGen._generate_MapExit",
    "scope allocation": "dace.codegen.targets.framecode:DaCeCodeGenerator.allocate_arrays_in_scope",
    "scope deallocation": "dace.codegen.targets.framecode:DaCeCodeGenerator.deallocate_arrays_in_scope",
    "kernel arguments": "dace.sdfg.state:DataflowGraphView.arglist",
    "map indices": "dace.sdfg.nodes:MapEntry.new_symbols",
    "streams": "dace.codegen.targets.cuda:CUDACodeGen._compute_cudastreams",
    "gpu code": "dace.codegen.targets.cuda:CUDACodeGen.get_generated_codeobjects",
    "save": "dace.sdfg.sdfg:SDFG.save",
    "compile": "dace.sdfg.sdfg:SDFG.compile",
    "program folder": "dace.codegen.compiler:generate_program_folder",
    "build": "dace.codegen.compiler:configure_and_compile",
    "load": "dace.codegen.compiler:get_program_handle",
    "open library": "dace.codegen.compiled_sdfg:ReloadableDLL.load",
    "argument conversion": "dace.codegen.compiled_sdfg:CompiledSDFG.construct_arguments",
    "one argument": "dace.data:make_ctypes_argument",
    "call": "dace.codegen.compiled_sdfg:CompiledSDFG.fast_call",
    "backward pass": f"{_GENERATOR}.backward",
    "cleared gradient": f"{_GENERATOR}._zero_out_gradient",
}


def locate(point: str) -> tuple[Any, str]:
    """The class or module that owns a point, and the attribute's name."""
    module, _, path = POINTS[point].partition(":")
    *parents, name = path.split(".")
    try:
        owner = functools.reduce(getattr, parents, importlib.import_module(module))
        getattr(owner, name)
    except (ImportError, AttributeError) as error:
        raise ImportError(f"libnodes needs dace==2.0.0b2, but DaCe {dace.__version__} lacks {POINTS[point]}") from error
    return owner, name


def hook(point: str, when: Callable[[], object] | None = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that installs a hook at a point. With `when`, the hook runs only while `when()` is true."""

    def install(function: Callable[..., Any]) -> Callable[..., Any]:
        owner, name = locate(point)
        original = getattr(owner, name)

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs) if when is None or when() else original(*args, **kwargs)

        is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
        setattr(owner, name, staticmethod(patched) if is_static else patched)
        return function

    return install


class _AfterImport:
    """An import finder that only adds a step to the loading of one module."""

    def __init__(self, name: str, step: Callable[[], None]) -> None:
        self._name, self._step = name, step

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name == self._name else None
        if spec is not None:
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), self._step())
        return spec


def after_import(name: str) -> Callable[[Callable[[], None]], None]:
    """Run the decorated function once a module of DaCe's is imported. Some are slow to import, and seldom used."""
    return lambda step: step() if name in sys.modules else sys.meta_path.insert(0, _AfterImport(name, step))


def unexpected(what: str) -> RuntimeError:
    """The error for an edit of generated code that does not find its place."""
    return RuntimeError(f"libnodes cannot find {what} in DaCe's generated code; it needs dace==2.0.0b2")


class Switch:
    """Turns hooks on within a block, for this thread or task alone: give them `when=switch.is_on`."""

    def __init__(self) -> None:
        self._state = ContextVar("switch", default=False)
        self.is_on = self._state.get

    @contextlib.contextmanager
    def __call__(self, on: bool = True) -> Iterator[None]:
        token = self._state.set(on)
        try:
            yield
        finally:
            self._state.reset(token)
