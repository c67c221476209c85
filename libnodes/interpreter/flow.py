"""The interpreter's state and control flow: how paths fork on a condition, fail, jump and join."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, NoReturn, TypeVar

from ..ir import formulas
from ..ir.builder import Builder, InsertionPoint, NeedsValue, Unreachable, as_extent
from ..ir.formulas import BOOL, FALSE, INDEX, TRUE, Constant, Formula
from ..ir.list_items import ItemCopy
from ..ir.operations import Block, Branch, Check, Exit, Line, Operation
from ..spellings.numbers import formula_of
from ..spellings.values import Array, is_python_number, number, scalar
from . import heap
from .decisions import BeyondLimit, Decisions
from .heap import Heap
from .joins import Join, PathState, is_number, options_of
from .objects import Scope, TaggedUnion
from .outside import Outside

F = TypeVar("F", bound=Callable[..., Any])
MOST_STEPS = 200_000  # The limit on the expressions and statements that are interpreted for one function.
_SHARED = "a container that a loop has made and given several names is changed here; change a copy of it"


class Refusal(NotImplementedError):
    """Raised for a construct that cannot be compiled. The message already starts with the source line."""


@dataclass
class JumpTarget:
    """The destination of a jump. `prune` drops the variables that are not live there."""

    prune: Callable[[], None]
    depth: int  # The number of heap roots at the destination.
    block: Block = field(default_factory=Block)
    states: list[PathState] = field(default_factory=list)


class Checkpoint(NamedTuple):
    """The lengths of the interpreter's records before a trial pass."""

    needed_bounds: int
    conditions: int
    jumps: list[tuple[JumpTarget, int]]


class Interpreter:
    """The state of one translation. Syntax handlers register here, so they can call each other without imports."""

    handlers: ClassVar[dict[type, Callable[..., Any]]] = {}
    call: ClassVar[Callable[..., Any]]  # Calls any value, with a list and a dict of arguments.

    def __init__(self, builder: Builder, decisions: Decisions, call_graph: Callable[..., Any], outermost: Any) -> None:
        self.builder, self.heap = builder, Heap()
        self.outside = Outside(builder, self.heap)
        self.decisions, self.call_graph, self.outermost = decisions, call_graph, outermost
        self.body, builder.exact_lines = builder.place.body, decisions.exact_lines
        #: A marker in the program for each change of an argument's container, with its line.
        self.changes: dict[Operation, Line] = {}
        self.containers: set[int] = set()  # The ids of the containers among the arguments.
        self.loops: dict[Any, Hashable] = {}  # For each loop's marker symbol, the key of that loop.
        self.sites: list[Hashable] = []  # The calls and loops in progress.
        self.conditions: list[Formula] = []  # Every condition that a path has forked on.
        self.targets: list[JumpTarget] = []  # The ends of the blocks in progress.
        self.prune: Callable[[], None] = lambda: None  # The `prune` of the `for` loop whose iterator is running.
        self.lists: dict[int, tuple[Any, Hashable]] = {}  # The lists that the code has made, by id, with their sites.
        self.classes: dict[Hashable, type] = {}  # The GrowingList class of each site whose list grows at run time.
        self.item_copies: list[ItemCopy] = []  # The copies that stand in for the items of growing lists of arrays.
        self.unrolled: dict[Line, tuple[int, str]] = {}  # The iterations and the cause of each long unrolled loop.
        self.depth = self.steps = 0
        builder.allows_varying_steps = decisions.varies_steps
        builder.compute(self.heap.serial.whole, formulas.integer(0))

    @classmethod
    def handles(cls, *kinds: type) -> Callable[[F], F]:
        def register(handler: F) -> F:
            cls.handlers.update(dict.fromkeys(kinds, handler))
            return handler

        return register

    def visit(self, node: Any, scope: Scope) -> Any:
        """Evaluate an expression or run a statement. Syntax without a handler is refused."""
        builder, outer, depth = self.builder, self.builder.line, len(self.heap.roots)
        if not scope.home.__globals__.get("IS_PRELUDE"):
            builder.line = Line(scope.home.__code__.co_filename, node.lineno)
        self.steps += 1
        try:
            if self.steps > MOST_STEPS:
                raise BeyondLimit(f"the function unrolls to more than {MOST_STEPS:,} steps, which is the limit")
            if type(node) not in self.handlers:
                raise NotImplementedError(_unknown(node))
            value = self.handlers[type(node)](self, node, scope)
        except NeedsValue as need:
            need.line = need.line or builder.line
            raise
        except Exception as error:
            self._fail_with(error)
        finally:
            builder.line = outer
            del self.heap.roots[depth:]
        if self.heap.may_hold_containers(value):  # Joins must see the value while the enclosing node uses it.
            self.heap.roots.append(value)
        return value

    def _fail_with(self, error: Exception) -> NoReturn:
        """Emit Python's exception as a check that fails at run time, so that the writes before it still happen."""
        line = self.builder.line
        if isinstance(error, Refusal):
            raise error
        if isinstance(error, NotImplementedError | RecursionError):
            reason = error if isinstance(error, NotImplementedError) else "the code nests too deeply; split it up"
            raise Refusal(f"{line}: {reason}") from None
        if type(error).__str__ is BaseException.__str__ and len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (f"{line}: {error}",)
        else:
            error.add_note(f"{line}: {error}")
        self.fail(error)

    def fail(self, error: BaseException) -> NoReturn:
        self.builder.emit(Check(FALSE, error.with_traceback(None)))
        raise Unreachable

    def attempt(self, work: Callable[[], Any]) -> PathState | None:
        """Do the work, and return the state at its end, or None if the path ends before that."""
        depth = len(self.heap.roots)
        try:
            try:
                value = work()
            except Exception as error:
                self._fail_with(error)
        except Unreachable:
            return None
        finally:
            del self.heap.roots[depth:]
        return self.state(value)

    def state(self, value: Any = None) -> PathState:
        return PathState(self.builder.place, self.heap.capture(value), value)

    def are_identical(self, a: Any, b: Any) -> Formula:
        """The condition `a is b`. For containers that a loop has made, it may be known only at run time."""
        first, second = self.heap.identity(a), self.heap.identity(b)
        if a is b or not (first and second and type(a) is type(b)):
            return TRUE if a is b else FALSE
        return self.builder.variable(formulas.test("equal", first, second))

    def before_change(self, container: Any) -> None:
        """Refuse a change to a container that is frozen or has several stand-ins, and mark a change to an argument."""
        self.heap.require_changeable(container)
        for other, _ in self.heap.capture().values() if self.heap.identity(container) else ():
            if other is not container:
                self.builder.check(
                    formulas.negation(self.are_identical(container, other)), NotImplementedError, _SHARED
                )
        if id(container) in self.containers:
            self.changes[mark := Block()] = self.builder.line
            self.builder.emit(mark)

    @contextlib.contextmanager
    def looping(self, site: Hashable, prune: Callable[[], None]) -> Iterator[None]:
        """Note that a loop is in progress. `prune` drops the variables that are dead at the end of an iteration."""
        outer, self.prune = self.prune, prune
        self.sites.append(site)
        try:
            yield
        finally:
            self.prune = outer
            self.sites.pop()

    @contextlib.contextmanager
    def rooted(self, value: Any) -> Iterator[Any]:
        """Keep a scope, or any other object, among the heap's roots, so that forks save it and joins merge it."""
        depth = len(self.heap.roots)
        self.heap.roots.append(value)
        try:
            yield value
        finally:
            del self.heap.roots[depth:]

    def fork(self, condition: Formula, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """Interpret both sides of a branch, or one if the condition is known, and return the joined value."""
        if isinstance(condition, Constant):
            return then() if condition == TRUE else otherwise()
        builder, outer, before, first = self.builder, self.builder.place, self.heap.capture(), len(self.conditions)
        self.conditions.append(condition)
        builder.emit(branch := Branch(condition))
        states: list[PathState] = []
        for holds, body, work in ((True, branch.then, then), (False, branch.otherwise, otherwise)):
            self.heap.restore(before)
            builder.place = outer.inside(body)
            builder.assume(condition, holds)
            states += filter(None, [self.attempt(work)])
        builder.place = outer
        is_idle = len(states) == 2 and not branch.then and not branch.otherwise and _have_same_heap(*states)
        if is_idle and (chosen := _selected(builder, outer, condition, *(x.value for x in states))) is not None:
            return chosen
        return self.join_paths(states, outer, first)

    def join_paths(self, states: Sequence[PathState], outer: InsertionPoint, first_condition: int) -> Any:
        """Join the paths that end in these states, and continue in `outer`."""
        self.builder.place = outer
        if not states:
            raise Unreachable
        if len(states) == 1:
            (state,) = states
            self.builder.place = state.place.inside(outer.body)
            self.heap.restore(state.heap)
            return state.value
        outer.counts.clear()
        join = Join(self.builder, self.heap, states[0], self.conditions[first_condition:])
        is_kept = not any(self.heap.may_hold_containers(x.value) or not _have_same_heap(states[0], x) for x in states)
        if is_kept:  # Only the values differ, as after most operators, so the heap need not be walked.
            join.roots = []
        while any([join.cover(state) for state in states]):  # noqa: C419 (each state must be covered)
            pass
        for state in states:
            join.assign(state)
        self.heap.restore(states[0].heap if is_kept else join.heap)
        return join.value

    def block(self, work: Callable[[JumpTarget], Any], prune: Callable[[], None] = lambda: None) -> Any:
        """Do work that may jump to its own end, and return the joined value."""
        builder, outer, first = self.builder, self.builder.place, len(self.conditions)
        target = JumpTarget(prune, len(self.heap.roots))
        builder.emit(target.block)
        builder.place = outer.inside(target.block.body)
        self.targets.append(target)
        with contextlib.suppress(Unreachable):
            self.jump(target, work(target))
        self.targets.pop()
        del self.heap.roots[target.depth :]
        value = self.join_paths(target.states, outer, first)
        for state in target.states:
            state.place.body.append(Exit(target.block))
        return value

    def mark(self) -> Checkpoint:
        jumps = [(target, len(target.states)) for target in self.targets]
        return Checkpoint(len(self.builder.needed_bounds), len(self.conditions), jumps)

    def roll_back(self, mark: Checkpoint) -> None:
        """Forget a trial pass. Its operations went to a separate body, which is discarded."""
        del self.builder.needed_bounds[mark.needed_bounds :], self.conditions[mark.conditions :]
        for target, count in mark.jumps:
            del target.states[count:]

    def has_jumped(self, mark: Checkpoint) -> bool:
        return any(len(target.states) > count for target, count in mark.jumps)

    def jump(self, target: JumpTarget, value: Any = None) -> NoReturn:
        """End the current path at the target, with a value for its join. This raises Unreachable."""
        target.prune()
        roots, self.heap.roots = self.heap.roots, self.heap.roots[: target.depth]
        target.states.append(self.state(value))
        self.heap.roots = roots
        raise Unreachable

    def narrowed(self, value: Any) -> Any:
        """The value without the options that this path has ruled out."""
        if not isinstance(value, TaggedUnion):
            return value
        options = {key: x for key, x in value.options.items() if self.builder.equal(value.tag, key) != FALSE}
        if len(options) == 1:
            return next(iter(options.values()))
        return value if len(options) in (0, len(value.options)) else TaggedUnion(value.tag, options)

    def dispatch(self, value: Any, work: Callable[[Any], Any]) -> Any:
        """Do the work for each option of a value, in a branch on its tag."""
        if not isinstance(value := self.narrowed(value), TaggedUnion):
            return work(value)
        (key, option), *others = value.options.items()

        def with_first() -> Any:
            self.builder.assume(formulas.test("equal", formulas.integer(value.tag), formulas.integer(key)))
            return work(option)

        if not others:
            return with_first()
        is_first = self.builder.equal(value.tag, key)
        return self.fork(is_first, with_first, lambda: self.dispatch(TaggedUnion(value.tag, dict(others)), work))

    def dispatch_operator(self, value: TaggedUnion, work: Callable[[Any], Any], *operands: Any) -> Any:
        """Like `dispatch`, for an operator. On numbers and arrays it runs no user code, so the heap is not saved."""
        given = [x for operand in (value, *operands) for x in options_of(operand).values()]
        if not all(isinstance(x, Array) or is_number(x) for x in given):
            return self.dispatch(value, work)
        roots, self.heap.roots = self.heap.roots, []
        try:
            return self.dispatch(value, work)
        finally:
            self.heap.roots = roots

    def dispatch_nested(self, value: Any, work: Callable[[Any], Any]) -> Any:
        """Like `dispatch`, for every TaggedUnion in a value's tuples and lists. The work gets copies of those lists."""
        if (union := _first_union(value)) is None:
            return work(value)
        return self.dispatch(union, lambda option: self.dispatch_nested(_with_option(value, union, option), work))


def _first_union(value: Any) -> TaggedUnion | None:
    if isinstance(value, TaggedUnion):
        return value
    items = value if type(value) is list else heap.parts(value) or ()
    return next((found for item in items if (found := _first_union(item)) is not None), None)


def _with_option(value: Any, union: TaggedUnion, option: Any) -> Any:
    if value is union or _first_union(value) is None:
        return option if value is union else value
    if isinstance(value, TaggedUnion):
        return value
    items = [_with_option(item, union, option) for item in heap.parts(value) or value]
    return items if type(value) is list else heap.rebuilt(value, items)


def _have_same_heap(a: PathState, b: PathState) -> bool:
    """Whether two states have the same heap."""
    pairs = ((items, b.heap.get(key, (None, {}))[1]) for key, (_, items) in a.heap.items())
    return all(list(x) == list(y) and all(map(operator.is_, x.values(), y.values())) for x, y in pairs)


def _selected(builder: Builder, place: InsertionPoint, condition: Formula, a: Any, b: Any) -> Any:
    """Select between two numbers of one type with `where`, and remove the Branch that was just emitted."""
    if not (is_number(a) and is_number(b)) or is_python_number(a) != is_python_number(b):
        return None
    x, y, is_weak = formula_of(a), formula_of(b), is_python_number(a)
    if x.dtype != y.dtype:
        return None
    place.body.pop()
    if is_weak and x.dtype == INDEX:
        intervals = [builder.facts.interval(as_extent(formula)) for formula in (x, y)]
        bounds = min(low for low, _ in intervals), max(high for _, high in intervals)
        return number(builder, builder.symbol(formulas.where(condition, x, y), *bounds))
    if x.dtype == BOOL and y in (FALSE, condition):
        return scalar(builder, formulas.conjunction(condition, x), is_weak)
    if x.dtype == BOOL and x in (TRUE, condition):
        return scalar(builder, formulas.disjunction(condition, y), is_weak)
    return scalar(builder, formulas.where(condition, x, y), is_weak)


_ADVICE = {
    ast.Try: "`try` cannot be compiled; test the condition with `if`, or catch the exception around the call",
    ast.ClassDef: "a class cannot be defined here; define it outside the function",
    ast.Match: "`match` cannot be compiled; write it with `if`",
}


def _unknown(node: ast.AST) -> str:
    text = ast.unparse(node).partition("\n")[0]
    return _ADVICE.get(type(node), f"`{text}` cannot be compiled; move it out of the function")
