"""Python's loops in terms of DaCe's, which run over a `range` and whose variable is a symbol that overshoots."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from dace.frontend.python import astutils

Block = list[ast.stmt]
Items = list[tuple[ast.expr, ast.expr, bool]]  # A target, its value in one turn, and whether that is a count.


def is_map(statement: ast.AST) -> bool:
    if not isinstance(statement, ast.For):
        return False
    source = statement.iter.left if isinstance(statement.iter, ast.BinOp) else statement.iter
    is_sliced = isinstance(source, ast.Subscript) and _last_name(source.value) == "map"
    return is_sliced or _last_name(getattr(source, "func", None)) in ("prange", "parrange")


class Loops:
    def __init__(self, function: ast.FunctionDef, names: Iterator[str]) -> None:
        self.names = names
        self.variables = set(_apart_from_loops(function, frozenset())) - {"_"}

    def plainer(self, loop: ast.For | ast.While) -> Block | None:
        if loop.orelse:
            return self._with_a_flag(loop)
        if isinstance(loop, ast.While):
            return None
        before: Block = []
        counter = _name(next(self.names))
        if _called(loop.iter) != "range":
            length, items = self._items(loop.iter, loop.target, counter, before)
            loop.iter = _call("range", length)
        elif isinstance(loop.target, ast.Name) and loop.target.id in self.variables:
            items = [(loop.target, counter, True)]
        else:
            return None
        loop.target = ast.Name(counter.id, ast.Store())
        loop.body[:0] = [statement for item in items for statement in self._given(*item, loop.body)]
        return [*before, loop]

    def _with_a_flag(self, loop: ast.For | ast.While) -> Block:
        """For its `else`."""
        flag, otherwise, loop.orelse = next(self.names), loop.orelse, []
        if not (breaks := list(_breaks(loop.body))):
            return [loop, *otherwise]
        for block, statement in breaks:
            block.insert(block.index(statement), _assign(flag, ast.Constant(0)))
        test = ast.Compare(_name(flag), [ast.Eq()], [ast.Constant(1)])
        return [_assign(flag, ast.Constant(1)), loop, ast.If(test, otherwise, [])]

    def _items(self, source: ast.expr, target: ast.expr, at: ast.expr, before: Block) -> tuple[ast.expr, Items]:
        """The number of items of an array, or of `enumerate`, `zip` or `reversed`, and the one at a position."""
        given = [*getattr(source, "args", ()), *(x.value for x in getattr(source, "keywords", ()) if x.arg == "start")]
        kind, parts = _called(source), target.elts if isinstance(target, ast.Tuple) else []
        if kind == "enumerate" and len(parts) == 2:
            length, items = self._items(given[0], parts[1], at, before)
            number = ast.BinOp(self._held(given[1], before), ast.Add(), at) if given[1:] else at
            return length, [(parts[0], number, True), *items]
        if kind == "zip" and len(parts) == len(given) > 1:
            lengths, lists = zip(*(self._items(x, part, at, before) for x, part in zip(given, parts)))
            return _call("min", *lengths), [item for items in lists for item in items]
        if kind == "reversed":
            last = ast.BinOp(at, ast.Sub(), ast.Constant(1))
            length, items = self._items(given[0], target, ast.BinOp(last, ast.Sub(), at), before)
            last.left = length
            return length, items
        if kind == "range" and len(given) < 3:
            start, stop = [ast.Constant(0), *(self._held(x, before) for x in given)][-2:]
            return ast.BinOp(stop, ast.Sub(), start), [(target, ast.BinOp(start, ast.Add(), at), True)]
        if kind in ("enumerate", "zip", "range") or isinstance(source, ast.Tuple | ast.List):
            raise NotImplementedError("jit cannot compile this loop; write it over a range of positions")
        array = self._held(source, before)
        return _call("len", array), [(target, ast.Subscript(array, at, ast.Load()), False)]

    def _given(self, target: ast.expr, value: ast.expr, is_count: bool, body: Block) -> Block:
        """If it can, the body gets a count in terms of the symbol, so that it serves as an index or an extent."""
        if not is_count or not isinstance(target, ast.Name):
            return [ast.Assign([target], astutils.copy_tree(value))]
        nodes = (node for statement in body for node in ast.walk(statement))
        if not any(isinstance(x, ast.Name) and x.id == target.id and _is_written(x) for x in nodes):
            body[:] = map(_Substitution(target.id, value).visit, body)
            if target.id not in self.variables:
                return []
        return [ast.Assign([target], _call("int", astutils.copy_tree(value)))]

    def _held(self, value: ast.expr, before: Block) -> ast.expr:
        """A size is spelt out wherever it is needed, and all else is evaluated once."""
        parts = (node for node in ast.walk(value) if isinstance(node, ast.Name | ast.Subscript))
        if _called(value) == "len" or not any(parts):
            return value
        before.append(_assign(name := next(self.names), value))
        return _name(name)


class _Substitution(ast.NodeTransformer):
    def __init__(self, name: str, value: ast.expr) -> None:
        self.name, self.value = name, value

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.copy_location(astutils.copy_tree(self.value), node) if node.id == self.name else node


def _apart_from_loops(node: ast.AST, bound: frozenset[str]) -> Iterator[str]:
    """The names that are assigned, or are read outside the loops that bind them."""
    if isinstance(node, ast.Name) and (node.id not in bound or _is_written(node)):
        yield node.id
    elif isinstance(node, ast.arg):
        yield node.arg
    elif isinstance(node, ast.For):
        own = {x.id for x in ast.walk(node.target) if isinstance(x, ast.Name)}
        yield from own & bound
        for part in (node.iter, *node.orelse):
            yield from _apart_from_loops(part, bound)
        for part in node.body:
            yield from _apart_from_loops(part, bound | own)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _apart_from_loops(child, bound)


def _breaks(block: Block) -> Iterator[tuple[Block, ast.stmt]]:
    """Those that leave the loop which has this body, each with the block that holds it."""
    for statement in block:
        if isinstance(statement, ast.Break):
            yield block, statement
        if isinstance(statement, ast.If):
            yield from _breaks(statement.body)
        yield from _breaks(getattr(statement, "orelse", []))


def _is_written(name: ast.Name) -> bool:
    return isinstance(getattr(name, "ctx", None), ast.Store)


def _last_name(node: ast.AST | None) -> str | None:
    return getattr(node, "attr", getattr(node, "id", None))


def _called(source: ast.expr) -> str | None:
    return source.func.id if isinstance(source, ast.Call) and isinstance(source.func, ast.Name) else None


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(_name(function), list(map(astutils.copy_tree, arguments)), [])


def _assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)
