"""Python's statements."""

from __future__ import annotations

import ast
import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ..ir.builder import Unreachable
from . import attributes, callbacks, expressions, iteration, loops, operations, subscripts, tasklets
from .expressions import assign, condition
from .flow import Interpreter, JumpTarget
from .joins import MOST_OPTIONS
from .objects import UNBOUND, Deferred, Scope, TaggedUnion
from .source import assigned_in
from .splitting import merge_options

handles = Interpreter.handles


def run(it: Interpreter, body: Sequence[ast.stmt], scope: Scope) -> None:
    for statement in body:
        it.visit(statement, scope)
        for value in list(scope.variables.values()) if isinstance(statement, ast.Assign) else ():
            if isinstance(value, TaggedUnion) and len(value.options) > MOST_OPTIONS // 2:
                merge_options(it, value)


@handles(ast.Pass, ast.Global, ast.Nonlocal)
def _nothing(it: Interpreter, node: ast.stmt, scope: Scope) -> None:
    pass


@handles(ast.Expr)
def _expression(it: Interpreter, node: ast.Expr, scope: Scope) -> None:
    it.visit(node.value, scope)


@handles(ast.Assign, ast.AnnAssign)
def _assignment(it: Interpreter, node: ast.Assign | ast.AnnAssign, scope: Scope) -> None:
    if node.value:
        value = it.visit(node.value, scope)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            assign(it, target, value, scope)


@handles(ast.AugAssign)
def _update(it: Interpreter, node: ast.AugAssign, scope: Scope) -> None:
    function, target = getattr(operator, f"__i{expressions.OPERATORS[type(node.op)]}__"), node.target

    def updated(old: Any) -> Any:
        return operations.binary(it, function, old, it.visit(node.value, scope))

    def update_attribute(owner: Any, name: str) -> None:
        new = updated(old := attributes.get_attribute(it, owner, name))
        if new is not old or not attributes.is_plain_attribute(it, owner, name):
            attributes.set_attribute(it, owner, name, new)

    def update_item(owner: Any, index: Any) -> None:
        new = updated(old := subscripts.get_item(it, owner, index))
        if new is not old or not isinstance(owner, list | dict):
            subscripts.set_item(it, owner, index, new)

    if isinstance(target, ast.Name):
        expressions.write_name(target.id, updated(expressions.read_name(it, target, scope)), scope)
    elif isinstance(target, ast.Attribute):
        name = expressions.attribute_name(target, scope)
        it.dispatch(it.visit(target.value, scope), lambda owner: update_attribute(owner, name))
    else:
        owner, index = it.visit(target.value, scope), it.visit(target.slice, scope)
        it.dispatch(owner, lambda option: update_item(option, index))


@handles(ast.Delete)
def _deletion(it: Interpreter, node: ast.Delete, scope: Scope) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            expressions.read_name(it, target, scope)
            expressions.write_name(target.id, UNBOUND, scope)
        elif isinstance(target, ast.Subscript) and isinstance(owner := it.visit(target.value, scope), list | dict):
            it.before_change(owner)
            del owner[it.visit(target.slice, scope)]
        else:
            raise NotImplementedError("`del` takes only variables, and items of lists and dicts")


@handles(ast.FunctionDef)
def _definition(it: Interpreter, node: ast.FunctionDef, scope: Scope) -> None:
    decorators = [it.visit(decorator, scope) for decorator in node.decorator_list]
    function: Any = expressions.closure(it, node, scope)
    for decorator in reversed(decorators):
        function = it.call(decorator, [function], {})
    expressions.write_name(node.name, function, scope)


@handles(ast.Import, ast.ImportFrom)
def _import(it: Interpreter, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
    for alias in node.names:
        if isinstance(node, ast.Import):
            value = importlib.import_module(alias.name) if alias.asname else __import__(alias.name)
        else:
            module = __import__(node.module or "", scope.home.__globals__, None, [alias.name], node.level)
            if not hasattr(module, alias.name):
                raise ImportError(f"cannot import name {alias.name!r} from {module.__name__!r}")
            value = attributes.get_attribute(it, module, alias.name)
        expressions.write_name((alias.asname or alias.name).partition(".")[0], value, scope)


@handles(ast.With)
def _with(it: Interpreter, node: ast.With, scope: Scope) -> None:
    """Ignore `np.errstate`: compiled code gives no floating-point warnings, so there are none to silence."""
    for item in node.items:
        call = item.context_expr
        manager = it.visit(call.func if isinstance(call, ast.Call) else call, scope)
        if operations.is_of_dace(manager, "tasklet"):
            return _tasklet(it, node, scope)
        if item.optional_vars or manager is not np.errstate or not _is_silence(it, call, scope):
            raise NotImplementedError("`with` supports only a silencing np.errstate; put others around the call")
    return run(it, node.body, scope)


def _tasklet(it: Interpreter, node: ast.With, scope: Scope) -> None:
    if (definition := tasklets.as_function(node)) is None:
        raise NotImplementedError("this tasklet is not plain Python; make this function a dace.program")
    it.call(expressions.closure(it, definition, scope), [], {})


def _is_silence(it: Interpreter, call: ast.expr, scope: Scope) -> bool:
    """Whether a call of `np.errstate` only ignores or warns. Any other setting would change what the code does."""
    if not isinstance(call, ast.Call):
        return False
    return all(it.visit(keyword.value, scope) in ("ignore", "warn") for keyword in call.keywords)


def _pruning(scope: Scope, live: frozenset[str]) -> Callable[[], None]:
    return lambda: scope.keep_only(live)


@handles(ast.If)
def _if(it: Interpreter, node: ast.If, scope: Scope) -> None:
    def side(body: Sequence[ast.stmt]) -> None:
        run(it, body, scope)
        scope.keep_only(scope.syntax.live_after[node])
        for name in scope.variables.keys() & assigned_in(node):  # After `if x is None: x = ...`, it is never None.
            scope.variables[name] = it.narrowed(scope.variables[name])

    it.fork(condition(it, node.test, scope), lambda: side(node.body), lambda: side(node.orelse))


@handles(ast.For, ast.While)
def _loop(it: Interpreter, node: ast.For | ast.While, scope: Scope) -> None:
    prune = _pruning(scope, scope.syntax.live_in_loop[node])

    def whole(end: JumpTarget) -> None:
        def statements(again: JumpTarget) -> None:
            scope.loops.append((end, again))
            try:
                run(it, node.body, scope)
            finally:
                scope.loops.pop()

        def once() -> None:
            it.block(statements, prune)

        def once_with(target: ast.expr, item: Any) -> None:
            assign(it, target, item, scope)
            once()

        if isinstance(node, ast.While):
            with it.looping(node, prune):
                loops.while_(it, lambda: condition(it, node.test, scope), once, prune)
        else:
            iterable = it.visit(node.iter, scope)
            with it.looping(node, prune):
                iteration.iterate(it, iterable, functools.partial(once_with, node.target), prune)
        run(it, node.orelse, scope)

    it.block(whole, _pruning(scope, scope.syntax.live_after[node]))


@handles(ast.Break, ast.Continue)
def _jump(it: Interpreter, node: ast.Break | ast.Continue, scope: Scope) -> NoReturn:
    it.jump(scope.loops[-1][isinstance(node, ast.Continue)])


@handles(ast.Return)
def _return(it: Interpreter, node: ast.Return, scope: Scope) -> NoReturn:
    it.jump(scope.end, node.value and it.visit(node.value, scope))


@handles(ast.Raise)
def _raise(it: Interpreter, node: ast.Raise, scope: Scope) -> None:
    if node.exc is None:
        raise RuntimeError("No active exception to reraise")
    it.dispatch(it.visit(node.exc, scope), lambda error: _throw(it, error))


@handles(ast.Assert)
def _assert(it: Interpreter, node: ast.Assert, scope: Scope) -> None:
    def fail() -> None:
        _throw(it, it.call(AssertionError, [it.visit(node.msg, scope)] if node.msg else [], {}))

    if __debug__:
        it.fork(condition(it, node.test, scope), lambda: None, fail)


def _throw(it: Interpreter, error: Any) -> NoReturn:
    if isinstance(error, type) and issubclass(error, BaseException):
        error = error()
    if isinstance(error, Deferred):
        callbacks.call_back(it, _raise_now, [error], {}, None)
        raise Unreachable
    if not isinstance(error, BaseException):
        raise TypeError("exceptions must derive from BaseException")
    it.fail(error)


def _raise_now(error: Any) -> NoReturn:
    raise error
