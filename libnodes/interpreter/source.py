"""Finds a function's syntax tree, and analyses which of its variables are local and where they are live."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import os
import time
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

Definition = ast.FunctionDef | ast.Lambda
Names = frozenset[str]
_STARTED = time.time()


def definition_of(code: types.CodeType) -> Definition:
    """The code's syntax tree. Code objects from two files can be equal, so the file is part of the cache's key."""
    return _definition(code, code.co_filename)


@functools.lru_cache(maxsize=1024)
def _definition(code: types.CodeType, file: str) -> Definition:
    try:
        linecache.checkcache(file)
        lines = linecache.getlines(file) or inspect.findsource(code)[0]  # The latter searches all modules.
        nodes = _definitions(text := "".join(lines)).get(code.co_firstlineno, [])
    except (OSError, SyntaxError):
        nodes = []
    if nodes and _is_edited(code, text):
        raise NotImplementedError(f"{code.co_name} has been edited since it was imported; import its module again")
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    nodes = [x for x in nodes if getattr(x, "name", "<lambda>") == code.co_name and _parameters(x) == names]
    spans = [span for span in code.co_positions() if None not in span and span[2:] != (0, 0)]
    if len(nodes) > 1:  # Of several lambdas on one line, take the innermost that contains all the code.
        nodes = [node for node in nodes if spans and all(_holds(node.body, span) for span in spans)][-1:]
    if not nodes:
        raise NotImplementedError(f"the source of {code.co_name} cannot be found; define it in a file or a notebook")
    return nodes[0]


def _is_edited(code: types.CodeType, text: str) -> bool:
    """Whether the file's text no longer compiles to this code.

    Tools may rewrite code on import, so only a file that is newer than this process counts.
    """
    file = code.co_filename
    if not os.path.isfile(file) or os.path.getmtime(file) < _STARTED or _is_rewritten(code):
        return False
    return code not in _codes(text)


def _is_rewritten(code: types.CodeType) -> bool:
    """Whether pytest has rewritten the code's assertions. It puts "@" in the names of its variables."""
    inner = (item for item in code.co_consts if isinstance(item, types.CodeType))
    return any("@" in name for name in code.co_names) or any(map(_is_rewritten, inner))


@functools.lru_cache(maxsize=32)
def _codes(text: str) -> list[types.CodeType]:
    with warnings.catch_warnings(action="ignore"):
        found = [compile(text, "", "exec", dont_inherit=True)]
    for code in found:
        found += (item for item in code.co_consts if isinstance(item, types.CodeType))
    return found


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> dict[int, list[Definition]]:
    """The definitions in a source text by their first line, outer ones first."""
    found: dict[int, list[Definition]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, Definition):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.setdefault(first, []).append(node)
    return found


def _parameters(node: Definition) -> tuple[str, ...]:
    return tuple(x.arg for x in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs))


def _holds(node: Any, span: Any) -> bool:
    first, last, column, end = span
    starts_inside = (node.lineno, node.col_offset) <= (first, column)
    return bool(starts_inside and (last, end) <= (node.end_lineno, node.end_col_offset))


class Variables:
    """A function's local and live variables. A variable is live where its value may still be read."""

    def __init__(self, definition: Definition) -> None:
        body = definition.body if isinstance(definition.body, list) else [ast.Expr(definition.body)]
        own = list(_own_nodes(body))
        declared = {name for node in own if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
        self.globals = frozenset(name for node in own if isinstance(node, ast.Global) for name in node.names)
        parameters = (node.arg for node in ast.iter_child_nodes(definition.args) if isinstance(node, ast.arg))
        self.local = frozenset({*parameters, *(name for node in own for name in _bound_by(node))} - declared)
        self.yields = any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in own)
        self.captured = captured_in(definition)
        self.captured |= frozenset(_parameters(definition)[:1] if "super" in _read_by(definition) else ())
        self.live_after: dict[ast.stmt, Names] = {}
        self.live_in_loop: dict[ast.stmt, Names] = {}  # At the start of each iteration.
        self._live_before(body, self.captured, self.captured, self.captured)

    def _live_before(self, body: Sequence[ast.stmt], live: Names, at_break: Names, at_continue: Names) -> Names:
        """The variables that are live before the body, given those live after it and at the targets of its jumps."""
        for node in reversed(body):
            self.live_after[node] = live
            match node:
                case ast.If():
                    sides = (self._live_before(side, live, at_break, at_continue) for side in (node.body, node.orelse))
                    live = _read_by(node.test).union(*sides)
                case ast.For() | ast.While():
                    live = self._live_before_loop(node, live, at_break, at_continue)
                case ast.With():  # A tasklet's assignments are local to it.
                    live |= self._live_before(node.body, live, at_break, at_continue).union(*map(_read_by, node.items))
                case ast.Break() | ast.Continue():
                    live = at_break if isinstance(node, ast.Break) else at_continue
                case ast.Return() | ast.Raise():
                    live = _read_by(node)
                case ast.Assign():
                    live = live.difference(*map(assigned_by, node.targets)) | _read_by(node)
                case ast.AnnAssign(target=target, value=ast.expr()):
                    live = live - assigned_by(target) | _read_by(node)
                case ast.FunctionDef(name=name):
                    live = live - {name} | _read_by(node)
                case _:
                    live |= _read_by(node)
            live |= self.captured
        return live

    def _live_before_loop(self, node: ast.For | ast.While, after: Names, at_break: Names, at_continue: Names) -> Names:
        each = node.target if isinstance(node, ast.For) else node.test
        live = self._live_before(node.orelse, after, at_break, at_continue) | _read_by(each)
        live |= self.captured
        while not (needed := self._live_before(node.body, live, after, live) - assigned_by(each)) <= live:
            live |= needed
        self.live_in_loop[node] = live
        return live | _read_by(node.iter) if isinstance(node, ast.For) else live


def is_pure(definition: Definition) -> bool:
    """Whether the function assigns no global or nonlocal variable."""
    return not any(isinstance(node, ast.Global | ast.Nonlocal) for node in ast.walk(definition))


def free_names(definition: Definition) -> Names:
    return _read_by(definition) - variables_of(definition).local


def code_of(definition: Definition, file: str) -> types.CodeType:
    """Compile a nested function with Python, so that its free names become globals."""
    statement = ast.Expr(definition) if isinstance(definition, ast.Lambda) else definition
    module = compile(ast.fix_missing_locations(ast.Module([statement], [])), file, "exec")
    return [item for item in module.co_consts if isinstance(item, types.CodeType)][-1]


variables_of = functools.lru_cache(maxsize=1024)(Variables)


def assigned_by(target: ast.expr) -> Names:
    if isinstance(target, ast.Tuple | ast.List) and isinstance(target.ctx, ast.Store):
        return frozenset().union(*map(assigned_by, target.elts))
    if isinstance(target, ast.Starred):
        return assigned_by(target.value)
    return frozenset([target.id] if isinstance(target, ast.Name) and isinstance(target.ctx, ast.Store) else [])


@functools.lru_cache(maxsize=4096)
def assigned_in(tree: ast.AST) -> Names:
    return frozenset().union(*(assigned_by(node) for node in ast.walk(tree) if isinstance(node, ast.Name)))


@functools.lru_cache(maxsize=4096)
def captured_in(tree: ast.AST) -> Names:
    """The names that the functions and generators inside the tree may read at any later time."""
    inside = _own_nodes(list(ast.iter_child_nodes(tree)))
    return frozenset().union(*(_read_by(node) for node in inside if isinstance(node, Definition | ast.GeneratorExp)))


@functools.lru_cache(maxsize=4096)
def _read_by(tree: ast.AST) -> Names:
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign):
            names |= assigned_by(node.target)
        elif isinstance(node, ast.Nonlocal):
            names.update(node.names)
    return frozenset(names)


def _own_nodes(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """All nodes except the bodies of nested functions and the targets of comprehensions."""
    pending = list(body)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, Definition | ast.ClassDef):
            pending += ast.iter_child_nodes(node)


def _bound_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, ast.alias):
        return [(node.asname or node.name).partition(".")[0]]
    return [node.name] if isinstance(node, ast.FunctionDef | ast.ClassDef) else []
