"""Clean-up passes: they remove unused operations, and reduce all jumps to C's `break` and `continue`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..planning.extents import symbols_in
from . import formulas
from .formulas import BOOL, FALSE, TRUE, Load
from .memory import Buffer
from .operations import (
    NOWHERE,
    Allocate,
    Block,
    Branch,
    Check,
    Compute,
    Define,
    Exit,
    IrProgram,
    Loop,
    Operation,
    Point,
    Routine,
    extents_of,
    regions,
    views_of,
    walk,
)

_DEEPEST = 32  # The limit on the depth of the branches that replace jumps.


def prepared(program: IrProgram) -> IrProgram:
    """Normalise a program.

    Afterwards each loop is the whole body of a Block, any other Block is the whole body of a loop, and no Exit leaves
    more than one loop.
    """
    body = without_unused(_tidied(program.body, set()), program)
    return replace(program, body=[*_for_unset_references(body), *_Jumps().structured(body)])


def copied(program: IrProgram) -> IrProgram:
    """A copy with its own regions, since the passes change regions in place."""
    blocks = {block: Block() for block in walk(program.body) if isinstance(block, Block)}

    def copy(operation: Operation) -> Operation:
        match operation:
            case Block(body):
                blocks[operation].body.extend(map(copy, body))
                return blocks[operation]
            case Exit(block):
                return Exit(blocks[block])
            case Loop():
                return replace(operation, body=list(map(copy, operation.body)))
            case Branch(condition, then, otherwise):
                return Branch(condition, list(map(copy, then)), list(map(copy, otherwise)))
        return operation

    return replace(program, body=list(map(copy, program.body)))


def _for_unset_references(body: list[Operation]) -> list[Operation]:
    """Give a target to each reference that is used but never set.

    A trial pass can leave an alternative that no path produces. Its code never runs, but must still be valid.
    """
    operations = list(walk(body))
    pointed = {x.reference for x in operations if isinstance(x, Point)}
    used = dict.fromkeys(view.buffer for operation in operations for view in views_of(operation))
    start: list[Operation] = []
    for reference in (buffer for buffer in used if buffer.kind == "reference" and buffer not in pointed):
        target = Buffer(f"{reference.name}_unset", "temporary", reference.dtype, (1,), (1,))
        start += [Allocate(target), Point(reference, target.whole)]
    return start


def _tidied(body: list[Operation], ending: set[Block], depth: int = 0) -> list[Operation]:
    """Remove the jumps to where control would go anyway. `ending` holds the blocks that end where the body ends."""
    result: list[Operation] = []
    pending = body[::-1]
    while pending:
        operation = pending.pop()
        is_last = not pending or getattr(pending[-1], "block", None) in ending
        own = ending if is_last else set()
        match operation:
            case Exit(block):
                return result if block in ending else [*result, operation]
            case Block():
                operation.body[:] = _tidied(operation.body, own | {operation}, depth)
                is_left = any(getattr(x, "block", None) is operation for x in walk(operation.body))
                result += [operation] if is_left else operation.body
            case Loop():
                result.append(replace(operation, body=_tidied(operation.body, set(), depth)))
            case Branch(condition, [Check(formulas.FALSE) as failure], other):
                pending += [*other[::-1], replace(failure, condition=formulas.negation(condition))]
            case Branch(condition, other, [Check(formulas.FALSE) as failure]):
                pending += [*other[::-1], replace(failure, condition=condition)]
            case Branch(condition, then, otherwise):
                leaves = [bool(side) and getattr(side[-1], "block", None) in ending for side in (then, otherwise)]
                if sum(leaves) == 1 and depth < _DEEPEST:  # Move the rest of the body into the side that stays.
                    sides = (then, otherwise + pending[::-1]) if leaves[0] else (then + pending[::-1], otherwise)
                    return [*result, Branch(condition, *(_tidied(side, ending, depth + 1) for side in sides))]
                result.append(Branch(condition, _tidied(then, own, depth), _tidied(otherwise, own, depth)))
            case _:
                result.append(operation)
    return result


def without_unused(body: list[Operation], program: IrProgram) -> list[Operation]:
    """Remove dead code. An operation stays if it may raise, controls the flow, or writes something that is live."""
    makers: dict[Any, list[Operation]] = {}
    pending = []
    for operation in walk(body):
        if (made := _made_by(operation)) is None:
            pending.append(operation)
        else:
            makers.setdefault(made, []).append(operation)
    needed = [*program.results, *(x for buffer in program.results for n in buffer.shape for x in symbols_in(n))]
    kept: set[Operation] = set()
    while pending or needed:
        if needed:
            pending += makers.pop(needed.pop(), ())
        else:
            kept.add(operation := pending.pop())
            needed += [view.buffer for view in views_of(operation)]
            needed += [symbol for extent in extents_of(operation) for symbol in symbols_in(extent)]

    def swept(operations: list[Operation]) -> list[Operation]:
        for region in (region for operation in operations for region in regions(operation)):
            region[:] = swept(region)
        return [x for x in operations if x in kept and not _is_idle(x)]

    return swept(body)


def _made_by(operation: Operation) -> Any:
    """The symbol or buffer that is the operation's only effect, or None if it has others."""
    match operation:
        case Define(symbol):
            return symbol
        case Allocate(buffer) | Point(buffer):
            return buffer
        case Compute(target) if target.buffer.kind in ("variable", "temporary"):
            return target.buffer
        case Routine(output=target, may_raise=False) if not operation.further:
            return target.buffer if target.buffer.kind in ("variable", "temporary") else None
    return None


def _is_idle(operation: Operation) -> bool:
    """Whether the operation is an empty branch, or an empty loop that is sure to end."""
    is_finite = isinstance(operation, Branch) or (isinstance(operation, Loop) and operation.variable is not None)
    return is_finite and not any(regions(operation))


class _Jumps:
    """Replaces a jump out of several loops with a flag, which is tested after each loop."""

    def __init__(self) -> None:
        self._flags: dict[Block, Buffer] = {}

    def structured(self, body: list[Operation], near: tuple[Block, ...] = ()) -> list[Operation]:
        """The body with each jump reduced to a `break` or a `continue`.

        `near` holds the targets of `break` and then `continue`: the blocks around and inside the innermost loop.
        """
        result: list[Operation] = []
        for operation in body:
            match operation:
                case Exit(block) if block not in near:
                    result += [self._set(block, TRUE), Exit(near[0])]
                case Branch(condition, then, otherwise):
                    result.append(Branch(condition, self.structured(then, near), self.structured(otherwise, near)))
                case Loop():
                    result += self._loop(Block(), operation, near)
                case Block([Loop() as loop]):
                    result += self._loop(operation, loop, near)
                case Block(inside):
                    result += self._loop(operation, Loop(body=[*inside, Exit(operation)]), near)
                case _:
                    result.append(operation)
        return result

    def _loop(self, around: Block, loop: Loop, near: tuple[Block, ...]) -> list[Operation]:
        """The loop in its block. Jumps that go further have their flags cleared before it and tested after it."""
        inside = list(walk(loop.body))
        passed = dict.fromkeys(x.block for x in inside if isinstance(x, Exit) and x.block is not around)
        further = [block for block in passed if block not in inside]
        match loop.body:
            case [Block() as again]:
                again.body[:] = self.structured(again.body, (around, again))
            case _:
                loop.body[:] = self.structured(loop.body, (around,))
        around.body[:] = [loop]
        onward = [Branch(Load(self._flags[x].whole, BOOL), [Exit(x if x in near else near[0])]) for x in further]
        return [*(self._set(block, FALSE) for block in further), around, *onward]

    def _set(self, block: Block, value: formulas.Formula) -> Compute:
        flag = self._flags.setdefault(block, Buffer(f"__left{len(self._flags)}", "variable", BOOL))
        return Compute(flag.whole, value, NOWHERE)
