"""Comprehensions and generator expressions. A comprehension collects the items of the equivalent generator."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from ..spellings.values import known
from . import iteration
from .expressions import assign, condition
from .flow import Interpreter
from .loops import Body
from .objects import Generator, Scope
from .source import assigned_by, captured_in

Comprehension = ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp


@Interpreter.handles(ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp)
def _comprehension(it: Interpreter, node: Comprehension, outer: Scope) -> Any:
    names = frozenset().union(*(assigned_by(clause.target) for clause in node.generators))
    first = it.visit(node.generators[0].iter, outer)

    def produce(body: Body) -> None:
        with it.rooted(Scope(outer.home, names, outer.syntax, outer)) as scope:
            _Clauses(it, node, scope, body, it.prune).loop(0, first)

    if isinstance(node, ast.GeneratorExp):
        return Generator(produce, sources=(outer, first))
    if isinstance(node, ast.ListComp):
        return iteration.new_list(it, node, Generator(produce, sources=(first,)))
    items = iteration.listed(it, Generator(produce))
    if isinstance(node, ast.DictComp):
        return {known(key, "a key"): value for key, value in items}
    return set(known(items, "an item of a set"))


class _Clauses:
    """Runs the `for` and `if` clauses. `forget_outside` drops the dead variables of the loop that takes the items."""

    def __init__(
        self, it: Interpreter, node: Comprehension, scope: Scope, body: Body, forget_outside: Callable[[], None]
    ) -> None:
        self.it, self.node, self.scope, self.body, self.forget_outside = it, node, scope, body, forget_outside

    def loop(self, position: int, iterable: Any) -> None:
        it, clause, scope = self.it, self.node.generators[position], self.scope
        live = frozenset(scope.variables) | captured_in(self.node)

        def prune() -> None:
            self.forget_outside()
            scope.keep_only(live)

        def filtered(tests: Sequence[ast.expr]) -> None:
            if tests:
                it.fork(condition(it, tests[0], scope), lambda: filtered(tests[1:]), prune)
            else:
                self.after(position)
                prune()

        def each(item: Any) -> None:
            assign(it, clause.target, item, scope)
            filtered(clause.ifs)

        is_lazy = isinstance(self.node, ast.GeneratorExp) or any(site[0] is self.node for site in it.decisions.growing)
        if isinstance(iterable, range) and not is_lazy:
            iterable = iteration.listed(it, iterable)  # The list needs it unrolled anyway.
        with it.looping(clause, prune):
            iteration.iterate(it, iterable, each, prune)

    def after(self, position: int) -> None:
        it, node, scope = self.it, self.node, self.scope
        if position + 1 < len(node.generators):
            self.loop(position + 1, it.visit(node.generators[position + 1].iter, scope))
        elif isinstance(node, ast.DictComp):
            self.body((it.visit(node.key, scope), it.visit(node.value, scope)))
        else:
            self.body(it.visit(node.elt, scope))
