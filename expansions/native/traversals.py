"""The nodes of `primitives` as calls of scan.h, reduce.h, select.h and sort.h."""

from __future__ import annotations

from libnodes.engines.emitter import guarded, nest, pointer
from libnodes.extend import Site, Work, cpp_index
from libnodes.planning.traversal import RELATIONS, Reduction, Scanning, Selection, Sorting

from .base import Native

_OPERATORS = {"any": "max", "all": "min"}


class NativeTraversal(Native):
    def applies_folds(self, site: Site) -> bool:
        return True

    def code(self, site: Site) -> str:
        traversal = site.problem.traversal
        loops = f"{nest(traversal.outer_loops())}, {nest(traversal.inner_loops())}"
        operands = (
            f"{pointer(traversal.output) or '(libnodes::Index*)nullptr'}, {pointer(traversal.source) or 'nullptr'}"
        )
        match traversal:
            case Scanning(operator=operator, exclusive=exclusive):
                call = f"libnodes::native::scan<{_operator(operator)}, {str(exclusive).lower()}>({loops}, {operands})"
            case Reduction(reducer="mean" | "count_nonzero"):
                call = f"libnodes::native::{traversal.reducer}({loops}, {operands})"
            case Reduction(reducer=reducer):
                function = "find" if reducer.startswith("arg") else "reduce"
                call = f"libnodes::native::{function}<{_operator(reducer)}>({loops}, {operands})"
            case Selection(count=count):
                room = f"{cpp_index(traversal.step)}, {cpp_index(traversal.capacity)}, {str(bool(count)).lower()}"
                call = f"libnodes::native::select({loops}, {room}, {operands}, {_flags(traversal)})"
                call = f"*({pointer(count)}) = {call}" if count else call
            case Sorting(indices=indices):
                call = f"libnodes::native::{'argsort' if indices else 'sort'}({loops}, {operands})"
        return guarded(f"{call};", site.where)

    def work(self, site: Site) -> Work:
        traversal = site.problem.traversal
        inner, outer = (
            " x ".join(str(x.extent) for x in xs) or 1 for xs in (traversal.inner_loops(), traversal.outer_loops())
        )
        step = "a quicksort of" if isinstance(traversal, Sorting) else "one pass over"
        return Work((f"{step} {inner} elements, for each of {outer}",), 0)


def _operator(name: str) -> str:
    return "libnodes::native::" + _OPERATORS.get(name, name).removeprefix("arg").title()


def _flags(selection: Selection) -> str:
    if selection.bound is None:
        return f"libnodes::native::nonzero({pointer(selection.mask)})"
    functor = {"==": "equal_to", "!=": "not_equal_to"}.get(str(selection.relation), RELATIONS[str(selection.relation)])
    arguments = f"{pointer(selection.mask)}, std::{functor}(), *({pointer(selection.bound)})"
    return f"libnodes::native::Compared({arguments}).flags()"
