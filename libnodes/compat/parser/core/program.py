"""The program that DaCe is parsing, as far as libnodes adds to it.

A transposed, reversed or conjugated array is an *alias*: it is copied for DaCe's sake, but a product reads the
original, and a copy that nothing reads is dropped.
"""

from __future__ import annotations

import ast
import contextlib
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dace
import numpy as np
import sympy
from dace.sdfg.state import BreakBlock, ContinueBlock, ReturnBlock

from ....nodes.arrangement import Arrangement
from ....nodes.einsum import Einsum
from ....nodes.node import Node
from ....nodes.permute import Permute
from ....nodes.primitive import PRIMITIVES
from ....nodes.product import Product
from ....planning.contraction import Shape, Sizes
from ....planning.extents import Extent, Requirement, dense_strides, is_fixed, needs_check, same, symbols_in
from ....planning.subscripts import labels
from ....sdfg import cpp, guards
from ....sdfg.late_results import is_late
from ....sdfg.operand import canonical
from ....sdfg.site import Site
from ....sdfg.whole import state_before
from ... import hooks


@dataclass(frozen=True)
class Value:
    """An array of the program, as NumPy would see it."""

    name: str
    stored_shape: Shape
    dtype: np.dtype
    arrangement: Arrangement

    @property
    def shape(self) -> Shape:
        return tuple(self.stored_shape[axis] for axis in self.arrangement.axes)

    @property
    def ndim(self) -> int:
        return len(self.stored_shape)

    def transposed(self, order: Sequence[int]) -> Value:
        return replace(self, arrangement=self.arrangement.transposed(order))

    def conjugated(self) -> Value:
        return replace(self, arrangement=replace(self.arrangement, conjugate=not self.arrangement.conjugate))


Inputs = Sequence[Value] | Mapping[str, Value]  # In order, or by connector.


@dataclass(frozen=True)
class _Placed:
    node: Node
    inputs: Inputs
    state: dace.SDFGState


@dataclass(frozen=True)
class Mirror:
    """What a copy stands for, and how the two are kept equal; see mirrors.py."""

    whole: Value
    made_in: Sequence[dace.SDFGState]
    refresh: Callable[[], None]
    write_back: Callable[[], None]


class Program:
    def __init__(self, visitor: Any) -> None:
        self.visitor, self.sdfg = visitor, visitor.sdfg
        self.aliases: dict[str, Value] = {}
        self.mirrors: dict[str, Mirror] = {}
        self.placed: dict[str, _Placed] = {}  # What made each temporary of the current statement.
        self.lengths: set[str] = set()  # The symbols of its selections.
        self.index_tuples: dict[str, list[str]] = {}  # What np.nonzero gave, by variable.
        self.withheld: dict[str, str] = {}  # The variables that `naming` keeps from DaCe, and their arrays.
        self.is_outermost = False  # Whether it is the function that jit was given.
        self._gpu_scalars: set[str] = set()

    @classmethod
    def of(cls, visitor: Any) -> Program:
        if not hasattr(visitor, "libnodes_program"):
            visitor.libnodes_program = cls(visitor)
        program: Program = visitor.libnodes_program
        return program

    @property
    def line(self) -> dace.dtypes.DebugInfo:
        """Where the expression that is being parsed starts."""
        stack = self.visitor.current_ast_stack
        is_expression = stack and isinstance(stack[-1], ast.expr) and hasattr(stack[-1], "lineno")
        line = stack[-1].lineno if is_expression else self.visitor.current_lineinfo.start_line
        return dace.dtypes.DebugInfo(line, filename=self.visitor.filename)

    @property
    def where(self) -> str:
        """How a message starts."""
        return f"{self.line.filename}:{self.line.start_line}: "

    @contextlib.contextmanager
    def located(self) -> Iterator[None]:
        """Put the source line in front of NumPy's kinds of error."""
        where = self.where
        try:
            yield
        except (ValueError, TypeError, IndexError) as error:
            if str(error).startswith(where):
                raise
            kinds = (np.exceptions.AxisError, np.linalg.LinAlgError, ValueError, TypeError, IndexError)
            raise next(kind for kind in kinds if isinstance(error, kind))(where + str(error)) from None

    def require(self, requirement: Requirement) -> None:
        """Raise now if it cannot hold, and else when the program runs."""
        if not needs_check(requirement):
            return
        where, in_map = f"{self.line.filename}:{self.line.start_line}", bool(self.visitor.map_symbols)
        if self._is_known_at_start(requirement):  # There it does not keep nodes from being folded.
            guards.check_in(
                state_before(self.visitor.cfg_target.start_block, "check_sizes"), where, requirement, in_map
            )
            return
        guards.check_in(hooks.add_state(self.visitor, "check_lengths"), where, requirement, in_map)
        hooks.add_state(self.visitor, "checked")

    def _is_known_at_start(self, requirement: Requirement) -> bool:
        """Of the block that is being parsed: it is about the arguments' sizes, and no jump can pass it by."""
        if not self.is_outermost:
            return False
        given = {x.name for array in self.sdfg.arrays.values() if not array.transient for x in array.free_symbols}
        needed = {x.name for part in (requirement.condition, *requirement.values) for x in symbols_in(part)}
        if not needed <= given - self.lengths:
            return False
        blocks = list(self.visitor.cfg_target.all_control_flow_blocks())
        return bool(blocks) and not any(isinstance(x, ReturnBlock | BreakBlock | ContinueBlock) for x in blocks)

    def can_check(self, extent: Extent) -> bool:
        """Whether a run-time check of an extent is sure to stay outside every map, where it could not raise."""
        return not is_fixed(extent) and not self.visitor.map_symbols and (self.is_outermost or is_late([extent]))

    def right_side(self, assignment: Any) -> Any:
        """Parse it, once, and leave DaCe the result."""
        if isinstance(assignment.value, ast.AST):
            assignment.value = unwrap(self.visitor.visit(assignment.value))
        return assignment.value

    def value(self, given: Any) -> Value:
        """An argument as DaCe passes it: the name of an array or a symbol, a number, or a Value of our own."""
        given = unwrap(given)
        if isinstance(given, Value):
            return given
        if isinstance(given, str) and given in self.aliases:
            alias = self.aliases[given]
            self._withdraw(given)
            return alias
        if isinstance(given, str) and given in self.sdfg.arrays:
            return self.stored(given)
        if isinstance(given, str) and given in self.sdfg.symbols:
            given = dace.symbol(given, self.sdfg.symbols[given])
        if isinstance(given, numbers.Number | np.generic | sympy.Expr):
            return self._constant(given)
        raise TypeError(f"expected an array or a number, but got {given!r}")

    def stored(self, name: str) -> Value:
        """An array as it lies in memory, be it the copy of an alias or not."""
        array = self.sdfg.arrays[name]
        if not isinstance(array, dace.data.Array | dace.data.Scalar) or isinstance(array.dtype, dace.dtypes.pyobject):
            raise TypeError(f"{name} is not an array of numbers; if it comes from a Python callback, annotate its type")
        is_scalar = isinstance(array, dace.data.Scalar) or name in self._gpu_scalars
        shape = () if is_scalar else tuple(canonical(extent, self.sdfg) for extent in array.shape)
        return Value(name, shape, array.dtype.as_numpy_dtype(), Arrangement.plain(shape))

    def name(self, value: Value) -> str:
        """A name for DaCe to use, which for an alias is that of its copy."""
        if value.arrangement.is_plain:
            return value.name
        copy = self.converted(value, value.dtype)
        self.aliases[copy.name] = value
        hooks.add_state(self.visitor, "alias")  # A call of another program takes the last state for its own.
        return copy.name

    def as_variable(self, value: Value) -> str:
        """The same, for use in the source."""
        name = self.name(value)
        self.visitor.variables.setdefault(name, name)
        return name

    def is_array(self, name: Any) -> bool:
        """Whether it names an array of numbers that has axes."""
        array: Any = self.sdfg.arrays.get(name) if isinstance(name, str) else None
        is_numeric = type(array) in (dace.data.Array, dace.data.ArrayView) and type(array.dtype) is dace.typeclass
        return is_numeric and self.stored(name).ndim > 0

    def product(self, node: Product, inputs: Sequence[Value], dtype: np.dtype, shape: Shape | None = None) -> Value:
        """Place a node that writes a new temporary; with `shape`, its result is laid out in that."""
        natural = Sizes(node.subscripts([value.ndim for value in inputs]), [value.shape for value in inputs]).shape
        result = self.temporary(natural if shape is None else shape, dtype, inputs)
        output = self.reshaped(result, natural)
        state = self.place(node, inputs, output)
        if output is result:
            self.placed[result.name] = _Placed(node, tuple(inputs), state)
        return result

    def apply(self, node: Node, inputs: Inputs, shape: Shape, dtype: np.dtype) -> Value:
        """Place any other node that writes a new temporary."""
        result = self.temporary(shape, dtype, list(_by_connector(inputs).values()))
        self.placed[result.name] = _Placed(node, inputs, self.place(node, inputs, result))
        return result

    def converted(self, value: Value, dtype: np.dtype, shape: Shape | None = None) -> Value:
        """A dense copy. It is a node of `primitives` only if that library has been given a default."""
        is_permute = PRIMITIVES.default and dtype == value.dtype and not value.arrangement.conjugate
        node = Permute("copy", range(value.ndim)) if is_permute else _copier(value.ndim, value.ndim)
        return self.product(node, [value], dtype, shape)

    def unconjugated(self, given: Any) -> Value:
        """As `value`, for a node that can transpose and reverse an operand, but not conjugate it."""
        value = self.value(given)
        return self.converted(value, value.dtype) if value.arrangement.conjugate and value.dtype.kind == "c" else value

    def flattened(self, value: Value) -> Value:
        if value.ndim == 1:
            return value
        shape = (math.prod(value.shape),)
        if value.ndim and self.is_dense(value):
            return self.reshaped(value, shape)
        return self.converted(value, value.dtype, shape)

    def literal(self, array: np.ndarray) -> Value:
        """A few bools or integers that are written in the source."""
        result = self.temporary(array.shape, array.dtype)
        state = hooks.add_state(self.visitor, "literal")
        code = "\n".join(f"__y{'' if array.size == 1 else [i]} = {x}" for i, x in enumerate(array.ravel().tolist()))
        tasklet = state.add_tasklet("literal", {}, {"__y"}, code)
        state.add_edge(tasklet, "__y", state.add_write(result.name), None, self.sdfg.make_array_memlet(result.name))
        return result

    def write_out(self, result: Value, out: Value, exact: int | None = None) -> None:
        """Deliver to an argument `out`, of whose axes the last `exact`, or else all, do not broadcast."""
        if result.ndim == 0 and out.shape == (1,):  # DaCe has no arrays without axes.
            self.deliver(result, Value(out.name, (), out.dtype, Arrangement(())))
        elif result.ndim > out.ndim or (result.ndim < out.ndim and exact is None):
            raise ValueError(f"`out` has shape {out.shape}, but the result has shape {result.shape}")
        else:
            self.deliver(result, out, result.ndim if exact is None else min(exact, result.ndim))

    def deliver(self, result: Value, target: Value, exact: int = 0, sign: int = 0) -> None:
        """`target[...] = result`, or with a sign `+=` or `-=`. The last `exact` axes do not broadcast.

        Where that changes nothing, the node that made the result writes the target instead.
        """
        if result.ndim > target.ndim:  # As in NumPy, leading axes of extent 1 are dropped.
            if exact or sign or any(extent != 1 for extent in result.shape[: result.ndim - target.ndim]):
                raise ValueError(f"could not broadcast a result of shape {result.shape} into shape {target.shape}")
        elif result.name in self.placed and self._is_anonymous(result.name) and result.dtype == target.dtype:
            placed = self.placed[result.name]
            if result.ndim == target.ndim and _can_write(placed, result, target, exact, sign):
                self._withdraw(result.name)
                self.place(placed.node, placed.inputs, target, sign)
                return
        self.copy(result, target, exact, sign)

    def reshaped(self, dense: Value, shape: Shape) -> Value:
        """A view of a row-major array."""
        if shape == dense.shape:
            return dense
        memlet = self.sdfg.make_array_memlet(dense.name)
        return self.view(dense, shape or (1,), dense_strides(shape or (1,)), memlet)

    def is_dense(self, value: Value) -> bool:
        """Whether it is row-major without gaps."""
        found = zip(value.shape, self.sdfg.arrays[value.name].strides, dense_strides(value.shape))
        return value.arrangement.is_plain and all(n == 1 or same(canonical(a, self.sdfg), b) for n, a, b in found)

    def view(self, of: Value, shape: Shape, strides: Sequence[Extent], memlet: dace.Memlet) -> Value:
        array = self.sdfg.arrays[of.name]
        size = 0 if 0 in shape else None
        name, _ = self.sdfg.add_view(
            of.name, shape, array.dtype, array.storage, strides, total_size=size, find_new_name=True
        )
        self.visitor.views[name] = (of.name, memlet)
        self.visitor.variables[name] = name
        return self.stored(name)

    def root(self, name: str) -> str:
        while name in self.visitor.views:
            name = self.visitor.views[name][0]
        return name

    def bound_to(self, variable: str) -> Any:
        """What one of the user's names stands for, here or in an enclosing scope."""
        return self.visitor.variables.get(variable, self.visitor.scope_vars.get(variable))

    def variables(self, name: str) -> list[str]:
        """The user's names for an array."""
        return [variable for variable, array in self.visitor.variables.items() if array == name and variable != name]

    def copy(self, source: Value, target: Value, exact: int = 0, sign: int = 0) -> None:
        if source.ndim < target.ndim:  # An Einsum makes no axes of its own.
            shape = (*[1] * (target.ndim - source.ndim), *source.shape)
            source = Value(source.name, shape, source.dtype, Arrangement.plain(shape))
        self.place(_copier(source.ndim, target.ndim, exact), [source], target, sign)

    def place(self, node: Any, inputs: Inputs, output: Value, sign: int = 0) -> dace.SDFGState:
        """Add a node in a state of its own. With a sign, it adds to its output or subtracts from it."""
        line = self.line
        if sign:
            node.alpha, node.beta = sign * node.alpha, 1
        state = hooks.add_state(self.visitor, f"{type(node).__name__}_{line.start_line}")
        state.add_node(node)
        node.debuginfo = line
        operands = _by_connector(inputs)
        for connector, value in [*operands.items(), *[("_cin", output)] * (getattr(node, "beta", 0) != 0)]:
            node.add_in_connector(connector)
            state.add_edge(state.add_read(value.name), None, node, connector, self.sdfg.make_array_memlet(value.name))
        node.add_out_connector("_c", force=True)
        state.add_edge(node, "_c", state.add_write(output.name), None, self.sdfg.make_array_memlet(output.name))
        node.arrangements = {"_c": output.arrangement, **{c: value.arrangement for c, value in operands.items()}}
        node.problem(Site(node, state))  # Raises if the operands are unfit.
        return state

    def temporary(self, shape: Shape, dtype: np.dtype, like: Sequence[Value] = ()) -> Value:
        on_gpu = any(self.sdfg.arrays[value.name].storage is dace.StorageType.GPU_Global for value in like)
        name = self.sdfg.temp_data_name()
        if not shape and not on_gpu:
            self.sdfg.add_scalar(name, cpp.typeclass(dtype), transient=True)
            return self.stored(name)
        storage = dace.StorageType.GPU_Global if on_gpu else dace.StorageType.Default
        self.sdfg.add_transient(name, shape or (1,), cpp.typeclass(dtype), storage)
        if not shape:  # DaCe returns a scalar through host code, so one on the GPU is an array of one element.
            self._gpu_scalars.add(name)
        return self.stored(name)

    def _constant(self, number: Any) -> Value:
        if isinstance(number, sympy.Expr):
            dtype = np.dtype(np.int64 if number.is_integer else np.float64)
            code = dace.symbolic.symstr(number)
        else:
            dtype = np.asarray(number).dtype
            value = np.asarray(number).item()
            code = f"dace.{dtype.name}({value.real!r}, {value.imag!r})" if dtype.kind == "c" else repr(value)
        result = self.temporary((), dtype)
        state = hooks.add_state(self.visitor, "constant")
        tasklet = state.add_tasklet("constant", {}, {"__y"}, f"__y = {code}")
        state.add_edge(tasklet, "__y", state.add_write(result.name), None, dace.Memlet(f"{result.name}[0]"))
        hooks.add_state(self.visitor, "after_constant")  # DaCe may add to the last state.
        return result

    def _is_anonymous(self, name: str) -> bool:
        return not self.variables(name)

    def _withdraw(self, name: str) -> None:
        """Take back a temporary that only the expression at hand can refer to."""
        if name in self.placed and self._is_anonymous(name):
            state = self.placed.pop(name).state
            state.remove_nodes_from(state.nodes())
            self.aliases.pop(name, None)
            self.mirrors.pop(name, None)
            self._gpu_scalars.discard(name)
            self.visitor.variables.pop(name, None)
            self.sdfg.remove_data(name, validate=False)


def unwrap(given: Any) -> Any:
    """DaCe passes the result of a call in a list."""
    return given[0] if isinstance(given, list) and len(given) == 1 and isinstance(given[0], str) else given


def _by_connector(inputs: Inputs) -> Mapping[str, Value]:
    if isinstance(inputs, Mapping):
        return inputs
    return dict(zip(["_a", "_b"] if len(inputs) <= 2 else [f"_a{i:03}" for i in range(len(inputs))], inputs))


def _can_write(placed: _Placed, result: Value, target: Value, exact: int, sign: int) -> bool:
    """Whether the node that made a result could have made it in the target."""
    if not isinstance(placed.node, Product) or isinstance(placed.node, Permute):
        return not sign and not target.arrangement.conjugate and all(map(same, result.shape, target.shape))
    subscripts = placed.node.subscripts([value.ndim for value in _by_connector(placed.inputs).values()])
    axes = zip(subscripts.output[::-1], result.shape[::-1], target.shape[::-1])
    return all(same(a, b) or (i < exact and label in subscripts.exact) for i, (label, a, b) in enumerate(axes))


def _copier(source_rank: int, target_rank: int, exact: int = 0) -> Einsum:
    """A node for `target[...] = source`. Leading axes that the target lacks must have extent 1."""
    letters = labels(max(source_rank, target_rank))
    source, target = letters[len(letters) - source_rank :], letters[len(letters) - target_rank :]
    node = Einsum("copy", f"{source}->{target}")
    node.exact = target[max(0, len(target) - exact) :]
    return node
