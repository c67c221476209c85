"""The interpreter's state, and its paths: how they fork on a condition, fail, jump and meet again."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, NoReturn, TypeVar

from ..ir import formulas
from ..ir.builder import Builder, NeedsValue, Place, Unreachable, as_extent
from ..ir.formulas import BOOL, FALSE, INDEX, TRUE, Constant, Formula
from ..ir.operations import Block, Branch, Check, Exit, Line, Operation
from ..spellings.numbers import formula_of
from ..spellings.values import Array, is_python_number, number, scalar
from . import heap
from .attempts import BeyondLimit, Lessons
from .heap import Heap
from .joins import Join, State, is_number, options_of
from .objects import Either, Scope
from .outside import Outside

F = TypeVar("F", bound=Callable[..., Any])
MOST_STEPS = 200_000  # The expressions and statements that are interpreted for one function.
_SHARED = "a container that a loop has made and given several names is changed here; change a copy of it"


class Refusal(NotImplementedError):
    """One whose message already starts with its line."""


@dataclass
class Target:
    """Where a jump goes. `prepare` forgets the variables that are not live there."""

    prepare: Callable[[], None]
    depth: int  # The number of the heap's roots there.
    block: Block = field(default_factory=Block)
    states: list[State] = field(default_factory=list)


class Mark(NamedTuple):
    """How long the interpreter's records were before a trial pass."""

    wishes: int
    conditions: int
    jumps: list[tuple[Target, int]]


class Interpreter:
    """The handlers of the syntax register with it, so that they can call each other without importing each other."""

    handlers: ClassVar[dict[type, Callable[..., Any]]] = {}
    call: ClassVar[Callable[..., Any]]  # Of any value, with a list and a dict of arguments.

    def __init__(self, builder: Builder, lessons: Lessons, call_graph: Callable[..., Any], outermost: Any) -> None:
        self.builder, self.heap = builder, Heap()
        self.outside = Outside(builder, self.heap)
        self.lessons, self.call_graph, self.outermost = lessons, call_graph, outermost
        self.body, builder.exact_lines = builder.place.body, lessons.exact_lines
        #: A mark in the program for each change of a container among the arguments, with its line.
        self.changes: dict[Operation, Line] = {}
        self.containers: set[int] = set()  # The ids of those containers.
        self.loops: dict[Any, Hashable] = {}  # The loop that each of their variables belongs to.
        self.sites: list[Hashable] = []  # The calls and loops in progress.
        self.conditions: list[Formula] = []  # All that paths have forked on.
        self.targets: list[Target] = []  # Those of the blocks in progress.
        self.prepare: Callable[[], None] = lambda: None  # That of the `for` whose iterator is producing.
        self.lists: dict[int, tuple[Any, Hashable]] = {}  # By their ids, those that the code has made, and where.
        self.classes: dict[Hashable, type] = {}  # For each of those places whose list grows at run time.
        self.depth = self._steps = 0
        builder.compute(self.heap.serial.whole, formulas.integer(0))

    @classmethod
    def handles(cls, *kinds: type) -> Callable[[F], F]:
        def register(handler: F) -> F:
            cls.handlers.update(dict.fromkeys(kinds, handler))
            return handler

        return register

    def visit(self, node: Any, scope: Scope) -> Any:
        """Evaluate an expression or run a statement. There is no fall-through: what has no handler is refused."""
        builder, outer, depth = self.builder, self.builder.line, len(self.heap.roots)
        if not scope.home.__globals__.get("IS_PRELUDE"):
            builder.line = Line(scope.home.__code__.co_filename, node.lineno)
        self._steps += 1
        try:
            if self._steps > MOST_STEPS:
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
        if self.heap.may_hold_containers(value):  # Joins must see it for as long as the node around it works on it.
            self.heap.roots.append(value)
        return value

    def _fail_with(self, error: Exception) -> NoReturn:
        """What Python would raise is raised when the run gets here, after the writes before it."""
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

    def attempt(self, work: Callable[[], Any]) -> State | None:
        """The state in which the work ends, if it does."""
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

    def state(self, value: Any = None) -> State:
        return State(self.builder.place, self.heap.capture(value), value)

    def are_one(self, a: Any, b: Any) -> Formula:
        """Whether two objects are one, which for the containers that a loop has made only the run may tell."""
        first, second = self.heap.identity(a), self.heap.identity(b)
        if a is b or not (first and second and type(a) is type(b)):
            return TRUE if a is b else FALSE
        return self.builder.variable(formulas.test("equal", first, second))

    def before_change(self, container: Any) -> None:
        self.heap.require_changeable(container)
        for other, _ in self.heap.capture().values() if self.heap.identity(container) else ():
            if other is not container:
                self.builder.check(formulas.negation(self.are_one(container, other)), NotImplementedError, _SHARED)
        if id(container) in self.containers:
            self.changes[mark := Block()] = self.builder.line
            self.builder.emit(mark)

    @contextlib.contextmanager
    def looping(self, site: Hashable, prepare: Callable[[], None]) -> Iterator[None]:
        outer, self.prepare = self.prepare, prepare
        self.sites.append(site)
        try:
            yield
        finally:
            self.prepare = outer
            self.sites.pop()

    @contextlib.contextmanager
    def inside(self, scope: Any) -> Iterator[Any]:
        """Keep a scope, or any other mutable object, in the heap."""
        depth = len(self.heap.roots)
        self.heap.roots.append(scope)
        try:
            yield scope
        finally:
            del self.heap.roots[depth:]

    def fork(self, condition: Formula, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """Take one of two paths, and give the value of the one that was taken."""
        if isinstance(condition, Constant):
            return then() if condition == TRUE else otherwise()
        builder, outer, before, first = self.builder, self.builder.place, self.heap.capture(), len(self.conditions)
        self.conditions.append(condition)
        builder.emit(branch := Branch(condition))
        states: list[State] = []
        for holds, body, work in ((True, branch.then, then), (False, branch.otherwise, otherwise)):
            self.heap.restore(before)
            builder.place = outer.inside(body)
            builder.assume(condition, holds)
            states += filter(None, [self.attempt(work)])
        builder.place = outer
        is_idle = len(states) == 2 and not branch.then and not branch.otherwise and _are_alike(*states)
        if is_idle and (chosen := _selected(builder, outer, condition, *(x.value for x in states))) is not None:
            return chosen
        return self.meet(states, outer, first)

    def meet(self, states: Sequence[State], outer: Place, first_condition: int) -> Any:
        """Go on after the paths that end in these states."""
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
        is_kept = not any(self.heap.may_hold_containers(x.value) or not _are_alike(states[0], x) for x in states)
        if is_kept:  # Only the values differ, as after most operators, so the heap need not be walked.
            join.roots = []
        while any([join.cover(state) for state in states]):  # noqa: C419 (each state must be covered)
            pass
        for state in states:
            join.assign(state)
        self.heap.restore(states[0].heap if is_kept else join.heap)
        return join.value

    def block(self, work: Callable[[Target], Any], prepare: Callable[[], None] = lambda: None) -> Any:
        """Do work that may jump to its own end."""
        builder, outer, first = self.builder, self.builder.place, len(self.conditions)
        target = Target(prepare, len(self.heap.roots))
        builder.emit(target.block)
        builder.place = outer.inside(target.block.body)
        self.targets.append(target)
        with contextlib.suppress(Unreachable):
            self.jump(target, work(target))
        self.targets.pop()
        del self.heap.roots[target.depth :]
        value = self.meet(target.states, outer, first)
        for state in target.states:
            state.place.body.append(Exit(target.block))
        return value

    def mark(self) -> Mark:
        jumps = [(target, len(target.states)) for target in self.targets]
        return Mark(len(self.builder.wishes), len(self.conditions), jumps)

    def roll_back(self, mark: Mark) -> None:
        """Forget a trial pass, whose operations went to a body of their own."""
        del self.builder.wishes[mark.wishes :], self.conditions[mark.conditions :]
        for target, count in mark.jumps:
            del target.states[count:]

    def has_jumped(self, mark: Mark) -> bool:
        return any(len(target.states) > count for target, count in mark.jumps)

    def jump(self, target: Target, value: Any = None) -> NoReturn:
        target.prepare()
        roots, self.heap.roots = self.heap.roots, self.heap.roots[: target.depth]
        target.states.append(self.state(value))
        self.heap.roots = roots
        raise Unreachable

    def narrowed(self, value: Any) -> Any:
        """Without the options that the path has ruled out."""
        if not isinstance(value, Either):
            return value
        options = {key: x for key, x in value.options.items() if self.builder.equal(value.tag, key) != FALSE}
        if len(options) == 1:
            return next(iter(options.values()))
        return value if len(options) in (0, len(value.options)) else Either(value.tag, options)

    def dispatch(self, value: Any, work: Callable[[Any], Any]) -> Any:
        """Do the work for whichever option a value turns out to be."""
        if not isinstance(value := self.narrowed(value), Either):
            return work(value)
        (key, option), *others = value.options.items()

        def with_first() -> Any:
            self.builder.assume(formulas.test("equal", formulas.integer(value.tag), formulas.integer(key)))
            return work(option)

        if not others:
            return with_first()
        is_first = self.builder.equal(value.tag, key)
        return self.fork(is_first, with_first, lambda: self.dispatch(Either(value.tag, dict(others)), work))

    def computed(self, value: Either, work: Callable[[Any], Any], *operands: Any) -> Any:
        """As `dispatch`, for an operator. One on numbers and arrays runs no user's code, so the heap is put aside."""
        given = [x for operand in (value, *operands) for x in options_of(operand).values()]
        if not all(isinstance(x, Array) or is_number(x) for x in given):
            return self.dispatch(value, work)
        roots, self.heap.roots = self.heap.roots, []
        try:
            return self.dispatch(value, work)
        finally:
            self.heap.roots = roots

    def resolved(self, value: Any, work: Callable[[Any], Any]) -> Any:
        """The same for each Either that a value holds in its tuples and lists. The work gets copies of those lists."""
        if (either := _first_either(value)) is None:
            return work(value)
        return self.dispatch(either, lambda option: self.resolved(_with_option(value, either, option), work))


def _first_either(value: Any) -> Either | None:
    if isinstance(value, Either):
        return value
    items = value if type(value) is list else heap.parts(value) or ()
    return next((found for item in items if (found := _first_either(item)) is not None), None)


def _with_option(value: Any, either: Either, option: Any) -> Any:
    if value is either or _first_either(value) is None:
        return option if value is either else value
    if isinstance(value, Either):
        return value
    items = [_with_option(item, either, option) for item in heap.parts(value) or value]
    return items if type(value) is list else heap.rebuilt(value, items)


def _are_alike(a: State, b: State) -> bool:
    """Whether the two have the same heap."""
    pairs = ((items, b.heap.get(key, (None, {}))[1]) for key, (_, items) in a.heap.items())
    return all(list(x) == list(y) and all(map(operator.is_, x.values(), y.values())) for x, y in pairs)


def _selected(builder: Builder, place: Place, condition: Formula, a: Any, b: Any) -> Any:
    """Two numbers of one type need no branch. Then the Branch, which is the last operation, is taken back."""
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
