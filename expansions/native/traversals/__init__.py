"""The nodes of `primitives`, and FusedSelect, as calls of scan.h, reduce.h, select.h and sort.h."""

from __future__ import annotations

from libnodes.extend import Reduction, Scanning, Selection, Site, Sorting, Work, cpp_index, cpp_type
from libnodes.extend.cpp import guarded, nest, pointer
from libnodes.extend.formulas import printing
from libnodes.extend.problems import RELATIONS

from ...shared.regions import RegionTensor
from ...shared.selections import POINT, SelectedPoints
from ..base import Native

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
        if not isinstance(traversal, Selection):
            return guarded(f"{_kernel(traversal)}({loops}, {operands});", site.where)
        count = traversal.count
        room = f"{cpp_index(traversal.step)}, {cpp_index(traversal.capacity)}, {str(bool(count)).lower()}"
        call = f"libnodes::native::select({loops}, {room}, {operands}, {_flags(traversal)});"
        return guarded(f"*({pointer(count)}) = {call}" if count else call, site.where)

    def shared_kernels(self, site: Site) -> list[str]:
        traversal = site.problem.traversal
        if isinstance(traversal, Selection):
            return []
        operands = f"{cpp_type(traversal.output.dtype)}*, const {cpp_type(traversal.source.dtype)}*"
        return [f"void {_kernel(traversal)}(const libnodes::Loops&, const libnodes::Loops&, {operands})"]

    def work(self, site: Site) -> Work:
        traversal = site.problem.traversal
        inner, outer = (
            " x ".join(str(x.extent) for x in xs) or 1 for xs in (traversal.inner_loops(), traversal.outer_loops())
        )
        step = "a quicksort of" if isinstance(traversal, Sorting) else "one pass over"
        return Work((f"{step} {inner} elements, batch of {outer}",), 0)


class NativeFusedSelect(Native):
    def applies_folds(self, site: Site) -> bool:
        return True

    def work(self, site: Site) -> Work:
        return Work(("find the selected points of each tile, and compute the formula at those",), 0)

    def code(self, site: Site) -> str:
        selection, points = site.problem.traversal, SelectedPoints(site)
        lines, item = points.statements(points.item, printing.extent, printing.extent, _element)
        store = f"({pointer(selection.output)})[__ln_slot * {printing.extent(selection.step)}] = {item};"
        write = "\n".join([f"[=](int64_t __ln_slot, int64_t {POINT}) LIBNODES_INLINED {{", *lines, store, "}"])
        arguments = nest(selection.inner_loops()), cpp_index(selection.capacity), _flags(selection), write
        return guarded(f"libnodes::native::select_computed({', '.join(arguments)});", site.where)

    def expand(self, site: Site) -> None:
        site.replace_by_tasklet(self.code(site), self.environments).code_global.code += printing.INCLUDE_LINE


def _element(tensor: RegionTensor, offset: str) -> str:
    return f"{tensor.pointer}[{printing.extent(tensor.offset)} + {offset}]"


def _kernel(traversal: Reduction | Scanning | Sorting) -> str:
    match traversal:
        case Scanning(operator=operator, exclusive=exclusive):
            return f"libnodes::native::scan<{_operator(operator)}, {str(exclusive).lower()}>"
        case Reduction(reducer="mean" | "count_nonzero"):
            return f"libnodes::native::{traversal.reducer}"
        case Reduction(reducer=reducer):
            return f"libnodes::native::{'find' if reducer.startswith('arg') else 'reduce'}<{_operator(reducer)}>"
    return f"libnodes::native::{'argsort' if traversal.indices else 'sort'}"


def _operator(name: str) -> str:
    return "libnodes::native::" + _OPERATORS.get(name, name).removeprefix("arg").title()


def _flags(selection: Selection) -> str:
    """Return the C++ expression for the Flags that read a selection's mask."""
    if selection.bound is None:
        return f"libnodes::native::nonzero({pointer(selection.mask)})"
    functor = {"==": "equal_to", "!=": "not_equal_to"}.get(str(selection.relation), RELATIONS[str(selection.relation)])
    arguments = f"{pointer(selection.mask)}, std::{functor}(), *({pointer(selection.bound)})"
    return f"libnodes::native::Compared({arguments}).flags()"
