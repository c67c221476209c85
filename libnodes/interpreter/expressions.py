"""Python's expressions."""

from __future__ import annotations

import ast
import functools
import inspect
import operator
from collections.abc import Sequence
from typing import Any

from ..ir import formulas
from ..ir.formulas import Formula
from ..spellings.numbers import formula_of
from ..spellings.takes import read_flat
from ..spellings.values import Array, known
from . import attributes, iteration, operations, subscripts
from .flow import Interpreter
from .objects import UNBOUND, Closure, Generator, Scope, TaggedUnion
from .operations import boolean, truth
from .source import Definition

handles = Interpreter.handles

#: The name of each operator in the module `operator`.
OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.MatMult: "matmul",
}
_COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}
_UNARY = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert}


def attribute_name(node: ast.Attribute, scope: Scope) -> str:
    """The attribute's name after mangling: inside a class, Python prefixes a private name with the class's name."""
    owners = [part for part in scope.home.__code__.co_qualname.split(".")[-2:-1] if part != "<locals>"]
    is_private = owners and node.attr.startswith("__") and not node.attr.endswith("__")
    return f"_{owners[0].lstrip('_')}{node.attr}" if is_private else node.attr


@handles(ast.Constant)
def _constant(it: Interpreter, node: ast.Constant, scope: Scope) -> Any:
    return node.value


@handles(ast.Name)
def read_name(it: Interpreter, node: ast.Name, scope: Scope) -> Any:
    if (owner := scope.owner_of(node.id)) is None:
        return it.outside.name(scope.home, node.id)
    value = it.narrowed(owner.variables.get(node.id, UNBOUND))
    if isinstance(value, TaggedUnion):
        for key in [key for key, option in value.options.items() if option is UNBOUND]:
            it.builder.check(it.builder.compare("not_equal", value.tag, key), *_unbound(node.id, owner is scope))
            value = it.narrowed(TaggedUnion(value.tag, {k: x for k, x in value.options.items() if k != key}))
    if value is UNBOUND:
        error, message = _unbound(node.id, owner is scope)
        raise error(message)
    return value


def _unbound(name: str, is_local: bool) -> tuple[type[Exception], str]:
    message = f"cannot access the variable {name!r} where it is not associated with a value"
    return UnboundLocalError if is_local else NameError, message


def write_name(name: str, value: Any, scope: Scope) -> None:
    if (owner := scope.owner_of(name)) is None:
        raise NotImplementedError(
            f"{name} is defined outside the function and cannot be assigned; return the new value"
        )
    owner.variables[name] = value


def assign(it: Interpreter, target: ast.expr, value: Any, scope: Scope) -> None:
    match target:
        case ast.Name():
            write_name(target.id, value, scope)
        case ast.Attribute():
            attributes.set_attribute(it, it.visit(target.value, scope), attribute_name(target, scope), value)
        case ast.Subscript():
            subscripts.set_item(it, it.visit(target.value, scope), it.visit(target.slice, scope), value)
        case ast.Tuple() | ast.List():
            it.dispatch(value, lambda option: _unpack(it, target.elts, option, scope))


def _unpack(it: Interpreter, targets: Sequence[ast.expr], value: Any, scope: Scope) -> None:
    star = next((position for position, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    if star is None and not isinstance(value, Generator):
        found = iteration.indexed(it, value)
        message = f"cannot unpack {{}} values into {len(targets)}"
        it.builder.check(it.builder.equal(found.length, len(targets)), ValueError, message, found.length)
        items = [found.item(position) for position in range(len(targets))]
    else:
        items = iteration.listed(it, value)
        if star is not None and len(items) >= len(targets) - 1:
            end = len(items) - (len(targets) - 1 - star)
            items[star:end] = [items[star:end]]
        if len(items) != len(targets):
            raise ValueError(f"cannot unpack {len(items)} values into {len(targets)}")
    for target, item in zip(targets, items):
        assign(it, target.value if isinstance(target, ast.Starred) else target, item, scope)


@handles(ast.NamedExpr)
def _named(it: Interpreter, node: ast.NamedExpr, scope: Scope) -> Any:
    assign(it, node.target, value := it.visit(node.value, scope), scope)
    return value


def items_of(it: Interpreter, nodes: Sequence[ast.expr], scope: Scope) -> list[Any]:
    items = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items += iteration.listed(it, it.visit(node.value, scope))
        else:
            items.append(it.visit(node, scope))
    return items


@handles(ast.Tuple, ast.List, ast.Set)
def _display(it: Interpreter, node: ast.Tuple | ast.List | ast.Set, scope: Scope) -> Any:
    items = items_of(it, node.elts, scope)
    if isinstance(node, ast.Set):
        return set(known(items, "an item of a set"))
    return iteration.new_list(it, node, items) if isinstance(node, ast.List) else tuple(items)


@handles(ast.Dict)
def _dictionary(it: Interpreter, node: ast.Dict, scope: Scope) -> Any:
    result: dict[Any, Any] = {}
    for key, value in zip(node.keys, node.values):
        if key is None:
            result |= iteration.mapping(it, it.visit(value, scope))
        else:
            result |= {known(it.visit(key, scope), "a key"): it.visit(value, scope)}
    return result


@handles(ast.Slice)
def _slice(it: Interpreter, node: ast.Slice, scope: Scope) -> slice:
    return slice(*(part and it.visit(part, scope) for part in (node.lower, node.upper, node.step)))


@handles(ast.Attribute)
def _attribute(it: Interpreter, node: ast.Attribute, scope: Scope) -> Any:
    return attributes.get_attribute(it, it.visit(node.value, scope), attribute_name(node, scope))


@handles(ast.Subscript)
def _subscript(it: Interpreter, node: ast.Subscript, scope: Scope) -> Any:
    if not isinstance(node.value, ast.Attribute) or node.value.attr != "flat":
        return subscripts.get_item(it, it.visit(node.value, scope), it.visit(node.slice, scope))
    if isinstance(owner := it.narrowed(it.visit(node.value.value, scope)), Array):  # `a.flat` alone is unsupported.
        return operations.call_spelling(it, read_flat, operator.getitem, [owner, it.visit(node.slice, scope)], {})
    return subscripts.get_item(it, attributes.get_attribute(it, owner, "flat"), it.visit(node.slice, scope))


@handles(ast.BinOp)
def _binary(it: Interpreter, node: ast.BinOp, scope: Scope) -> Any:
    function = getattr(operator, f"__{OPERATORS[type(node.op)]}__")
    return operations.binary(it, function, it.visit(node.left, scope), it.visit(node.right, scope))


@handles(ast.UnaryOp)
def _unary(it: Interpreter, node: ast.UnaryOp, scope: Scope) -> Any:
    if isinstance(node.op, ast.Not):
        return boolean(it, condition(it, node, scope))
    return operations.unary(it, _UNARY[type(node.op)], it.visit(node.operand, scope))


def condition(it: Interpreter, node: ast.expr, scope: Scope) -> Formula:
    """The truth of an expression that is used only as a condition, so that its operands' types need not agree."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return formulas.negation(condition(it, node.operand, scope))
    if not isinstance(node, ast.BoolOp):
        return truth(it, it.visit(node, scope))
    is_and = isinstance(node.op, ast.And)

    def connected(found: Formula, operand: ast.expr) -> Formula:
        goes_on = found if is_and else formulas.negation(found)
        rest = it.fork(goes_on, lambda: boolean(it, condition(it, operand, scope)), lambda: not is_and)
        return (formulas.conjunction if is_and else formulas.disjunction)(found, formula_of(rest))

    return functools.reduce(connected, node.values[1:], condition(it, node.values[0], scope))


@handles(ast.BoolOp)
def _short_circuit(it: Interpreter, node: ast.BoolOp, scope: Scope, position: int = 0) -> Any:
    value = it.visit(node.values[position], scope)
    if position == len(node.values) - 1:
        return value
    goes_on = truth(it, value) if isinstance(node.op, ast.And) else formulas.negation(truth(it, value))
    return it.fork(goes_on, lambda: _short_circuit(it, node, scope, position + 1), lambda: value)


@handles(ast.IfExp)
def _conditional(it: Interpreter, node: ast.IfExp, scope: Scope) -> Any:
    test = condition(it, node.test, scope)
    return it.fork(test, lambda: it.visit(node.body, scope), lambda: it.visit(node.orelse, scope))


@handles(ast.Compare)
def _comparison(it: Interpreter, node: ast.Compare, scope: Scope) -> Any:
    def chain(left: Any, position: int) -> Any:
        right, kind = it.visit(node.comparators[position], scope), type(node.ops[position])
        if kind in _COMPARISONS:
            value = operations.binary(it, getattr(operator, _COMPARISONS[kind]), left, right)
        elif kind in (ast.Is, ast.IsNot):
            value = operations.is_same(it, left, right)
        else:
            value = operations.contains(it, right, left)
        if kind in (ast.IsNot, ast.NotIn):
            value = boolean(it, formulas.negation(truth(it, value)))
        if position == len(node.ops) - 1:
            return value
        return it.fork(truth(it, value), lambda: chain(right, position + 1), lambda: value)

    return chain(it.visit(node.left, scope), 0)


@handles(ast.JoinedStr)
def _text(it: Interpreter, node: ast.JoinedStr, scope: Scope) -> Any:
    parts = [it.visit(part, scope) for part in node.values]
    return "".join(parts) if operations.is_known(parts) else operations.deferred(it, "".join, parts)


@handles(ast.FormattedValue)
def _formatted(it: Interpreter, node: ast.FormattedValue, scope: Scope) -> Any:
    convert: Any = {ord("s"): str, ord("r"): repr, ord("a"): ascii}.get(node.conversion, lambda value: value)
    given = it.visit(node.value, scope), it.visit(node.format_spec, scope) if node.format_spec else ""

    def formatted(value: Any, specification: str) -> str:
        return format(convert(value), specification)

    return formatted(*given) if operations.is_known(given) else operations.deferred(it, formatted, *given)


@handles(ast.Lambda)
def closure(it: Interpreter, node: Definition, scope: Scope) -> Closure:
    """The value of a `lambda` or a nested `def`. Its defaults are evaluated here, as in Python."""
    given, parameter = node.args, inspect.Parameter
    positional: list[Any] = [(x, parameter.POSITIONAL_ONLY) for x in given.posonlyargs]
    positional += [(x, parameter.POSITIONAL_OR_KEYWORD) for x in given.args]
    defaults: list[Any] = [*[None] * (len(positional) - len(given.defaults)), *given.defaults]
    entries: list[Any] = [(*pair, default) for pair, default in zip(positional, defaults)]
    entries.append((given.vararg, parameter.VAR_POSITIONAL, None))
    entries += [(x, parameter.KEYWORD_ONLY, default) for x, default in zip(given.kwonlyargs, given.kw_defaults)]
    entries.append((given.kwarg, parameter.VAR_KEYWORD, None))
    parameters = [
        parameter(x.arg, kind, default=it.visit(default, scope) if default else parameter.empty)
        for x, kind, default in entries
        if x
    ]
    return Closure(node, inspect.Signature(parameters), scope)
