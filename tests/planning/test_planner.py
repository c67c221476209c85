"""Plans, run by NumPy under the rules of BLAS. No DaCe graph is made and nothing is compiled."""

import itertools
import math
import random
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
import sympy
from support.marks import extended_after
from support.products import draw, row_major

from libnodes.planning import cost, paths
from libnodes.planning.contraction import Contraction, Epilogue, Tensor
from libnodes.planning.dtypes import REAL_FLOATS
from libnodes.planning.extents import broadcast, dense_strides
from libnodes.planning.interpreter import InvalidPlanError, interpret
from libnodes.planning.planner import plan
from libnodes.planning.steps import Allocate, Direct, Gemm
from libnodes.testing import Array

# Expensive copies make the planner try every layout that avoids a copy, and expensive calls every one without a loop.
MACHINES = [cost.CPU, cost.GPU, replace(cost.CPU, copy_time=1.0), replace(cost.CPU, call_time=1.0)]
MACHINES += [cost.NATIVE, replace(cost.NATIVE, least_gemm=2), cost.GPU_KERNELS]
MACHINES += [replace(cost.GPU, rival=replace(cost.GPU_WITH_KERNELS.rival, call_time=9e-6, longest=2))]
CPU = replace(cost.CPU, flop_rates={2: 1e11, **cost.CPU.flop_rates})


def tensor_of(name, array, labels, shape, conjugate=False):
    whole, order = array.whole(shape), array.memory_order
    strides = dict(zip(order, dense_strides([whole[axis] for axis in order])))
    ranges = array.ranges(shape)[: len(shape)]
    offset = sum(first * strides[axis] for axis, (first, _, _) in enumerate(ranges))
    steps = tuple(step * strides[axis] for axis, (_, _, step) in enumerate(ranges))
    return Tensor(name, np.dtype(array.dtype), labels, tuple(shape), steps, offset, conjugate)


def run_random(seed):
    product, rng, values = draw(seed), random.Random(seed), np.random.default_rng(seed)
    symbols, memory, seen = {}, {}, {}

    def extent(label, size):
        """Operands mostly share a label's symbol, but may each have their own."""
        if not product.symbolic or rng.random() < 0.2:
            return size
        symbol = sympy.Symbol(f"{label}{size}{rng.choice('xxxy')}", integer=True)
        symbols[symbol] = size
        return symbol

    def add(name, array, labels, shape, conjugate=False):
        real, imaginary = values.integers(0, 3, (2, math.prod(array.whole(array.shape))))
        memory[name] = (real + 1j * imaginary if np.dtype(array.dtype).kind == "c" else real).astype(array.dtype)
        return tensor_of(name, array, labels, shape, conjugate)

    inputs = []
    for position, (term, array, conjugate) in enumerate(zip(product.terms, product.inputs, product.conjugated)):
        shape = [extent(label, size) for label, size in zip(term, array.shape)]
        for label, size in zip(term, shape):
            seen.setdefault(label, []).append(size)
        inputs.append(add(f"x{position}", array, term, shape, conjugate))
    labels = product.output_labels
    output = add("out", product.output, labels, [broadcast(seen[label]) for label in labels])
    addend = None
    if product.addend:
        own = labels[len(labels) - len(product.addend.shape) :]
        addend = add("addend", product.addend, own, [extent(*axis) for axis in zip(own, product.addend.shape)])
    if not product.beta or addend:
        memory["out"][:] = np.nan
    contraction = Contraction(
        tuple(inputs), output, product.alpha, product.beta, addend, overlapping=rng.random() < 0.15
    )
    assert all(r.condition.subs(symbols) for r in contraction.sizes.requirements)

    expected = memory["out"].copy()
    old = product.addend.within(memory["addend"]) if addend else product.output.within(expected)
    arrays = [array.within(memory[tensor.name]) for array, tensor in zip(product.inputs, inputs)]
    product.output.within(expected)[...] = product.reference(arrays, old)
    if output.dtype in REAL_FLOATS and output.is_dense and rng.random() < 0.5:
        result, bias, activation = product.output.within(expected), None, rng.choice([None, "relu", "gelu"])
        x = result.astype(float)
        if labels and (not activation or rng.random() < 0.7):
            axis = rng.randrange(len(labels))
            vector = Array((x.shape[axis],), output.dtype, steps=(rng.choice([1, 2, -1]),))
            bias = add("bias", vector, labels[axis], [output.shape[axis]])
            x += vector.within(memory["bias"]).astype(float).reshape(-1, *[1] * (len(labels) - 1 - axis))
        gelu = x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
        result[...] = {None: x, "relu": np.maximum(x, 0), "gelu": gelu}[activation]
        contraction = replace(contraction, epilogue=Epilogue(bias, activation))
    machine = rng.choice(MACHINES)
    made = plan(contraction, replace(machine, flop_rates={2: 1e11, **machine.flop_rates}))
    interpret(made, memory, symbols)
    tolerance = 4 * float(ml_dtypes.finfo(expected.dtype).eps)
    near_zero = tolerance if contraction.epilogue else 0  # GELU cancels there.
    np.testing.assert_allclose(
        *(x.astype(complex) for x in (memory["out"], expected)), tolerance, near_zero, err_msg=str(product)
    )
    return contraction, made


@pytest.mark.parametrize("block", extended_after(2, range(10)))
def test_random_plans_give_numpys_answer(block):
    for seed in range(block * 500, block * 500 + 500):
        contraction, made = run_random(seed)
        for step in made.usual.steps:
            assert not (type(step) is Direct and step.sums and len(step.inputs) == 2), seed
        tensors = (*contraction.inputs, contraction.output)
        if len(tensors) == 3 and all(isinstance(extent, int) for tensor in tensors for extent in tensor.shape):
            elements = sum(step.size for step in made.usual.steps if isinstance(step, Allocate))
            assert elements <= sum(math.prod(tensor.shape) for tensor in tensors), seed


@pytest.mark.parametrize("machine", [cost.CPU, cost.GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize("size", [3, 64, sympy.Symbol], ids=["tiny", "large", "symbolic"])
@pytest.mark.parametrize(
    "text",
    [
        "ik,kj->ij",
        "ki,jk->ji",
        "aik,kj->aij",
        "ikl,klj->ij",
        "bik,bkj->bij",
        "bik,bkj->ibj",
        "ibk,kbj->bji",
        "akb,kj->ajb",
        "ik,k->i",
        "k,k->",
    ],
)
def test_no_copy_where_flags_fusion_or_a_batch_will_do(text, size, machine):
    sizes = {label: size(label, integer=True) if callable(size) else size for label in "abijkl"}
    made = plan(row_major(text, sizes), machine)
    assert [type(step) for step in made.usual.steps] == [Gemm]
    assert made.usual.condition is True
    assert made.usual.scratch_bytes == 0


def test_an_epilogue_gets_the_single_gemm_that_can_apply_it():
    contraction = row_major("ik,kj->ij", {"i": 24, "j": 40, "k": 16}, epilogue=Epilogue(activation="relu"))
    (step,) = plan(contraction, cost.GPU).usual.steps
    assert (step.m, step.n, step.loops, step.finish.activation) == (40, 24, (), "relu")


def test_a_loop_of_gemms_replaces_a_copy():
    (step,) = plan(row_major("bqhd,bkhd->bhqk", {"b": 8, "h": 12, "q": 256, "k": 256, "d": 64}), cost.CPU).usual.steps
    assert [loop.extent for loop in step.loops] == [8, 12]


def test_the_smaller_operand_is_the_one_copied():
    steps = plan(row_major("ikl,lkj->ij", {"i": 4000, "k": 30, "l": 3, "j": 50}), cost.CPU).usual.steps
    assert [step.size for step in steps if isinstance(step, Allocate)] == [30 * 3 * 50]


def test_half_types_keep_no_partial_result_in_half():
    sizes = dict.fromkeys("ijkl", 40)
    pair = plan(row_major("ikl,lkj->ij", sizes, "float16"), replace(CPU, copy_time=1.0)).usual.steps
    assert [(step.sums, step.output.dtype) for step in pair if isinstance(step, Gemm)] == [((), np.float16)]
    chain = plan(row_major("ij,jk,kl->il", sizes, "float16"), CPU).usual.steps
    assert {step.output.dtype for step in chain if isinstance(step, Gemm)} == {np.dtype(np.float32)}


@pytest.mark.parametrize("size", [500, sympy.Symbol("n", integer=True)])
def test_pairs_are_ordered_by_cost(size):
    stages = paths.stages(row_major("ij,jk,k->i", dict.fromkeys("ijk", size)))
    assert [str(stage) for stage in stages] == ["jk,k->j", "ij,j->i"]


def test_an_explicit_path_is_obeyed():
    stages = paths.stages(row_major("ij,jk,k->i", dict.fromkeys("ijk", 500), path=((0, 1), (0, 1))))
    assert [str(stage) for stage in stages] == ["ij,jk->ik", "k,ik->i"]


@pytest.mark.parametrize("path", [((0, 1),), ((0, 3), (0, 1)), ((1, 1), (0, 1)), ((), (0, 1, 2))])
def test_a_wrong_path_is_refused(path):
    with pytest.raises(ValueError, match="path"):
        paths.check_path(path, 3)


def test_a_chain_of_a_hundred_matrices_is_planned():
    letters = [chr(0x4E00 + i) for i in range(101)]
    text = ",".join(a + b for a, b in itertools.pairwise(letters)) + f"->{letters[0]}{letters[-1]}"
    steps = plan(row_major(text, dict.fromkeys(letters, 4)), cost.CPU).usual.steps
    assert sum(isinstance(step, Gemm) for step in steps) == 99


def test_rows_that_overlap_at_run_time_are_copied():
    """BLAS cannot take a sliding window as a matrix."""
    leading = sympy.Symbol("leading", integer=True)
    contraction = row_major("ik,kj->ij", {"i": 3, "k": 4, "j": 2})
    contraction = replace(
        contraction, inputs=(replace(contraction.inputs[0], strides=(leading, 1)), contraction.inputs[1])
    )
    made = plan(contraction, cost.CPU)
    assert made.usual.scratch_bytes == 0
    for step in (0, 1, 4, 5):
        memory = {"x0": np.arange(20.0), "x1": np.arange(8.0), "out": np.full(6, np.nan)}
        interpret(made, memory, {leading: step})
        rows = np.array([memory["x0"][i * step :][:4] for i in range(3)])
        np.testing.assert_array_equal(memory["out"].reshape(3, 2), rows @ memory["x1"].reshape(4, 2))


def test_the_interpreter_refuses_what_blas_would():
    made = plan(row_major("ik,kj->ij", {"i": 3, "k": 4, "j": 2}), cost.CPU)
    for ldc, fault in ((1, "leading dimension"), (3, "outside")):
        branch = replace(made.usual, steps=(replace(made.usual.steps[0], ldc=ldc),))
        with pytest.raises(InvalidPlanError, match=fault):
            interpret(replace(made, branches=(branch,)), {"x0": np.ones(12), "x1": np.ones(8), "out": np.ones(6)}, {})
