"""Under `jit`, rewrites the statements that DaCe lacks or gets wrong as plainer ones that mean the same."""

from __future__ import annotations

import ast
import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from dace.frontend.python import astutils

from ... import hooks
from ..core import python_numbers
from .loops import Loops, is_map

Block = list[ast.stmt]


@hooks.hook("program", when=python_numbers.is_on)
def _rewrite_and_parse(parse: Callable[..., Any], visitor: Any, program: Any, is_tasklet: bool = False) -> Any:
    if isinstance(program, ast.FunctionDef) and not is_tasklet and not visitor.map_symbols:
        program.body = _Rewriter(program, visitor.filename).block(program.body)
    return parse(visitor, program, is_tasklet)


class _Rewriter:
    def __init__(self, function: ast.FunctionDef, filename: str) -> None:
        taken = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
        self.names = (name for number in itertools.count() if (name := f"held_{number}") not in taken)
        self.loops, self.filename = Loops(function, self.names), filename

    def block(self, statements: Block) -> Block:
        result = []
        for statement in statements:
            try:
                plainer = self._plainer(statement)
            except NotImplementedError as error:
                raise NotImplementedError(f"{self.filename}:{statement.lineno}: {error}") from None
            if plainer is not None:
                result += self.block([ast.fix_missing_locations(ast.copy_location(x, statement)) for x in plainer])
                continue
            if isinstance(statement, ast.For | ast.While | ast.If) and not is_map(statement):
                statement.body, statement.orelse = self.block(statement.body), self.block(statement.orelse)
            result.append(statement)
        return result

    def _plainer(self, statement: ast.stmt) -> Block | None:
        """One step of rewriting, or None if there is none left."""
        match statement:
            case ast.Assign(value=ast.List(elts=[]) | ast.Dict()):
                raise NotImplementedError("jit cannot compile a list that grows, or a dict; fill an array instead")
            case ast.Assign(targets=[_, _, *_], value=value):
                before, held = self._held(value)
                return [*before, *(ast.Assign([target], astutils.copy_tree(held)) for target in statement.targets)]
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)) if _race(targets, values):
                befores, helds = zip(*map(self._held, values))
                return [*itertools.chain(*befores), *(ast.Assign([x], held) for x, held in zip(targets, helds))]
            case ast.Assign(targets=[target], value=ast.IfExp() as choice):
                first, second = (ast.Assign([astutils.copy_tree(target)], x) for x in (choice.body, choice.orelse))
                return [ast.If(choice.test, [first], [second])]
            case ast.For() | ast.While() if not is_map(statement):
                return self.loops.plainer(statement)
        return self._without_choices(statement)

    def _without_choices(self, statement: ast.stmt) -> Block | None:
        """`a if c else b` inside a statement is worked out before it."""
        if isinstance(statement, ast.Assign | ast.AugAssign | ast.Return | ast.Expr):
            for parent, field, position, choice in _choices(statement):
                before, held = self._held(choice)
                if position is None:
                    setattr(parent, field, held)
                else:
                    getattr(parent, field)[position] = held
                return [*before, statement]
        return None

    def _held(self, value: ast.expr) -> tuple[Block, ast.expr]:
        """What evaluates an expression now, and what stands for it later."""
        with contextlib.suppress(ValueError, TypeError):
            ast.literal_eval(value)
            return [], value
        name = next(self.names)
        return [ast.Assign([ast.Name(name, ast.Store())], value)], ast.Name(name, ast.Load())


def _race(targets: list[ast.expr], values: list[ast.expr]) -> bool:
    """Whether a value may read what a target writes. DaCe would not finish the one before it starts the other."""
    if len(targets) != len(values) or any(isinstance(x, ast.Starred | ast.Tuple) for x in (*targets, *values)):
        return False
    read = {
        x.id for value in values if not isinstance(value, ast.Name) for x in ast.walk(value) if isinstance(x, ast.Name)
    }
    return any(not isinstance(target, ast.Name) or target.id in read for target in targets)


def _choices(parent: ast.AST) -> Iterator[tuple[ast.AST, str, int | None, ast.IfExp]]:
    """The outermost conditional expressions that are sure to be evaluated, each with its place."""
    for field, found in ast.iter_fields(parent):
        for position, child in enumerate(found) if isinstance(found, list) else [(None, found)]:
            if isinstance(child, ast.IfExp):
                yield parent, field, position, child
            elif isinstance(child, ast.AST) and not isinstance(child, ast.BoolOp | ast.Lambda | ast.ListComp):
                yield from _choices(child)
