"""Writes a traversal as the call of a routine; routines.h describes its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from libnodes.extend import Expansion, Reduction, Scanning, Selection, Site, Sorting, cpp_index
from libnodes.extend.cpp import guarded, nest, pointer
from libnodes.extend.plans import Loop
from libnodes.extend.problems import RELATIONS, Traversal

from .routines import RoutineEnvironment


class RoutineExpansion(Expansion):
    """Expands a node to one call of a prebuilt routine."""

    environments: ClassVar[Sequence[type[RoutineEnvironment]]]
    memory = "gpu"

    def applies_folds(self, site: Site) -> bool:
        return True

    def routine(self, site: Site) -> str:
        return routine(site.problem.traversal)

    def code(self, site: Site) -> str:
        call = self.environments[0].call(site, self.routine(site), arguments(site.problem.traversal))
        return guarded(call + ";", site.where)


def routine(traversal: Traversal) -> str:
    """Return a routine's name, such as `scan<Sum<int64>, int32, false>`. Types and operators have NumPy's names."""
    source, output = traversal.source.dtype.name, traversal.output.dtype.name
    match traversal:
        case Scanning():
            return f"scan<{_camel_case(traversal.operator)}<{output}>, {source}, {str(traversal.exclusive).lower()}>"
        case Reduction():
            types = f"{output}, {source}" if traversal.reducer in ("argmax", "argmin") else output
            return f"reduce<{_camel_case(traversal.reducer)}<{types}>, {source}>"
        case Selection():
            mask = traversal.mask.dtype.name
            if traversal.relation and traversal.bound:
                mask = f"Compared<{mask}, {_camel_case(RELATIONS[traversal.relation])}, {traversal.bound.dtype.name}>"
            return f"select<{source if traversal.source.name else 'OwnOffsets'}, {mask}>"
        case Sorting():
            return f"sort<{source}, {str(traversal.indices).lower()}>"
    raise TypeError(f"no routine runs a {type(traversal).__name__}")


def arguments(traversal: Traversal) -> str:
    """Return the initialiser of a libnodes::cuda::Traversal."""
    fields = [nest(traversal.outer_loops()), nest(traversal.inner_loops())]
    fields += [pointer(tensor) if tensor.name else "nullptr" for tensor in traversal.tensors]
    if isinstance(traversal, Selection):
        fields += [cpp_index(traversal.step), cpp_index(traversal.capacity)]
        fields += [pointer(tensor) if tensor else "nullptr" for tensor in (traversal.count, traversal.bound)]
    return f"{{{', '.join(fields)}}}"


def extents(traversal: Traversal) -> str:
    """Describe the extents of the lines for `explain`."""

    def described(loops: Sequence[Loop]) -> str:
        return " x ".join(str(loop.extent) for loop in loops) or "1"

    outer, inner = traversal.outer_loops(), traversal.inner_loops()
    return f"{described(outer)} lines of {described(inner)}" if outer else f"one line of {described(inner)}"


def _camel_case(name: str) -> str:
    return name.title().replace("_", "")
