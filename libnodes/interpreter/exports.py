"""Converts the interpreter's values back to Python objects, as results or as the arguments of a callback."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable
from typing import Any

from ..ir import formulas
from ..ir.list_items import ItemCopy
from ..planning.extents import Extent, is_fixed
from ..spellings.broadcasting import copied
from ..spellings.values import Array, Scalar
from . import compressed, heap
from .flow import Interpreter
from .growing import ArrayList, GrowingList, as_list
from .objects import Deferred, Foreign, NumberList, Opaque, SparseMatrix, SymbolicRange, TaggedUnion

#: Builds a Python value from the outputs of a run. The dict holds the containers that have been built so far.
Maker = Callable[[Any, dict[int, Any]], Any]


def constant(value: Any) -> Maker:
    return lambda run, made: value


class Export:
    """Turns values into Makers. A subclass says how arrays and scalars leave the program."""

    def __init__(self, it: Interpreter) -> None:
        self.it = it
        self._makers: dict[int, tuple[Any, Maker]] = {}

    def array(self, array: Array) -> Maker:
        raise NotImplementedError

    def scalar(self, value: Scalar) -> Maker:
        raise NotImplementedError

    def function(self, value: Opaque) -> Maker:
        raise NotImplementedError("a function or an iterator cannot leave compiled code; return its values instead")

    def matrix(self, value: SparseMatrix) -> Maker:
        if (original := self.it.outside.original(value)) is not value:
            return constant(original)
        return self._applied(compressed.rebuilt, list(map(self.maker, heap.parts(value) or ())))

    def extent(self, value: Extent) -> Maker:
        if is_fixed(value):
            return constant(int(value))
        return self.scalar(Scalar(self.it.builder, formulas.integer(value), is_weak=True))

    def maker(self, value: Any) -> Maker:
        """The Maker of a value. An object that is reached twice is built once."""
        if not isinstance(value, Array | SparseMatrix) and not self.it.heap.is_mutable(value):
            return self._new_maker(value)
        if (key := id(value)) not in self._makers:
            identity = self.it.heap.identity(value)
            serial = self.scalar(Scalar(self.it.builder, identity, is_weak=True)) if identity else None

            def once(run: Any, made: dict[int, Any]) -> Any:
                own = key if key in made or not serial else ~serial(run, made)  # No id is negative.
                return made[own] if own in made else made.setdefault(own, make(run, made))

            self._makers[key] = value, once
            make = self._new_maker(value)
        return self._makers[key][1]

    def _union(self, value: TaggedUnion) -> Maker:
        """Export each option in its own branch. At run time the tag selects the Maker."""
        makers, outside = dict[int, Maker](), self._makers

        def export(option: Any) -> None:
            self._makers = dict(outside)
            makers[next(key for key, other in value.options.items() if other is option)] = self.maker(option)

        tag = self.extent(value.tag)
        with self.it.rooted([value]):
            self.it.dispatch(value, export)
        self._makers = outside
        return lambda run, made: makers[tag(run, made)](run, made)

    def _new_maker(self, value: Any) -> Maker:
        if isinstance(value, Array | Scalar):
            return self.array(value) if isinstance(value, Array) else self.scalar(value)
        if isinstance(value, TaggedUnion):
            return self._union(value)
        if isinstance(value, SparseMatrix):
            return self.matrix(value)
        if isinstance(value, SymbolicRange):
            return self._applied(range, [self.extent(value.start), self.extent(value.stop), constant(value.step)])
        if isinstance(value, NumberList):
            return self._applied(operator.methodcaller("tolist"), [self.array(value.array)])
        if isinstance(value, ArrayList):
            rows = copied(self.it.call(ArrayList.used, [value], {}), order="C")
            self.it.item_copies.append(ItemCopy(value.site, "export", self.it.builder.place.body[-1], rows.view))
            return self._applied(lambda first, rest: [*first, *rest], [self.maker(value.first), self.array(rows)])
        if isinstance(value, GrowingList):
            used = self.it.call(GrowingList.used, [value], {})
            return self._applied(as_list, [constant(value.kinds), *(self.array(copied(part)) for part in used)])
        if isinstance(value, Deferred):
            return self._applied(value.function, list(map(self.maker, value.arguments)))
        if isinstance(value, Opaque) and not isinstance(value, Foreign):
            return self.function(value)
        if isinstance(value, heap.DICT_VIEWS):
            raise NotImplementedError("a view of a dict cannot leave compiled code; make a list of it")
        if isinstance(value, types.BuiltinMethodType) and isinstance(value.__self__, list | dict):
            return self._applied(getattr, [self.maker(value.__self__), constant(value.__name__)])
        if (parts := heap.parts(value)) is not None:
            rebuild = (lambda *items: items) if type(value) is tuple else lambda *items: heap.rebuilt(value, items)
            return self._applied(rebuild, list(map(self.maker, parts)))
        if self.it.heap.is_mutable(value):
            return self.container(value, lambda run: heap.blank(type(value)))
        return (lambda run, made: set(value)) if type(value) is set else constant(self.it.outside.original(value))

    def container(self, value: Any, find: Callable[[Any], Any]) -> Maker:
        """The Maker of a container. `find` returns the object to fill."""
        key, items = id(value), {name: self.maker(item) for name, item in heap.contents(value).items()}

        def make(run: Any, made: dict[int, Any]) -> Any:
            made[key] = find(run)
            return heap.fill(made[key], {name: item(run, made) for name, item in items.items()})

        return make

    @staticmethod
    def _applied(function: Callable[..., Any], makers: list[Maker]) -> Maker:
        return lambda run, made: function(*[make(run, made) for make in makers])


def for_each_form(it: Interpreter, value: Any, work: Callable[[Any], Any]) -> Any:
    """Do the work once for each combination of options of the TaggedUnions in a value, at any depth."""
    if (union := _find_union(it, value, set())) is None:
        return work(value)

    def with_option(option: Any) -> Any:
        before = it.heap.capture(value)
        result = for_each_form(it, _replaced(it, value, union, option, set()), work)
        it.heap.restore(before)
        return result

    with it.rooted([value]):
        return it.dispatch(union, with_option)


def _inside(it: Interpreter, value: Any) -> Any:
    if isinstance(value, Deferred):
        return value.arguments
    if heap.is_container(value) and it.heap.is_mutable(value):
        return heap.contents(value).values()
    return heap.parts(value) or ()


def _find_union(it: Interpreter, value: Any, seen: set[int]) -> TaggedUnion | None:
    if isinstance(value, TaggedUnion):
        return value
    if id(value) in seen:
        return None
    seen.add(id(value))
    return next((found for item in _inside(it, value) if (found := _find_union(it, item, seen)) is not None), None)


def _replaced(it: Interpreter, value: Any, union: TaggedUnion, option: Any, seen: set[int]) -> Any:
    """The value with an option in place of the TaggedUnion. Containers are changed in place."""
    if value is union:
        return option
    if heap.is_container(value) and it.heap.is_mutable(value):
        if id(value) in seen:
            return value
        seen.add(id(value))
        return heap.fill(value, {k: _replaced(it, x, union, option, seen) for k, x in heap.contents(value).items()})
    items = [_replaced(it, item, union, option, seen) for item in _inside(it, value)]
    if isinstance(value, Deferred):
        return Deferred(value.function, tuple(items))
    return value if heap.parts(value) is None else heap.rebuilt(value, items)
