"""A bias and an activation as part of a product: where they are folded, and what each backend makes of them."""

import dataclasses

import dace
import numpy as np
import pytest
from support.backends import need
from support.folds import Matrix, Vector, counts, graph

from libnodes import blas, change_default, explain, extend, jit, primitives
from libnodes.folding import FoldEpilogue, fold
from libnodes.nodes.node import nodes_of
from libnodes.planning.dtypes import BFLOAT16
from libnodes.testing import Array, Case, assert_conforms

Single = dace.float32[9, 9]


def biased(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    C[:] = A @ B + v


def rectified(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    C[:] = np.maximum(0, v + 2 * (A @ B) @ B)


def smoothed(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    h = A @ B + v
    C[:] = 0.5 * h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))


def respelt(A: Single, B: Single, C: Single):
    h = A @ B
    C[:] = h * (np.tanh(0.7978845608 * h * (1 + 0.044715 * h * h)) + 1) / 2


def read_again(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    h = A @ B
    C[:] = np.maximum(h, 0)
    v[:] = h @ v


def part_read_again(A: Single, B: Single, C: Single, D: Single):
    h = A @ B
    t = np.tanh(0.7978845608 * (h + 0.044715 * h**3))
    C[:] = 0.5 * h * (1 + t)
    D[:] = t


def overlapping_factor(A: Matrix, B: Matrix):
    A[:] = np.maximum(A @ B, 0)


def overlapping_bias(A: Matrix, B: Matrix, C: Matrix):
    C[1:] = A[1:] @ B + C[0]


def promoted_by_the_bias(A: Single, B: Single, v: dace.float64[9]):
    return np.maximum(A @ B + v, 0)


def promoted_by_a_constant(A: Single, B: Single):
    h = A @ B
    return 0.5 * h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))


def too_few_digits(A: Matrix, B: Matrix, C: Matrix):
    h = A @ B
    C[:] = 0.5 * h * (1 + np.tanh(0.7978845608 * (h + 0.044715 * h**3)))


def other_maxima(A: Matrix, B: Matrix):
    return np.maximum(A @ B, 1), np.fmax(B @ A, 0)


def steps_that_cancel(A: Matrix, B: Matrix):
    return np.maximum(A @ B + 2.0**52 - 2.0**52, 0), np.maximum(np.sqrt(B @ A) ** 2, 0)


@pytest.mark.parametrize(
    ("function", "folds"),
    [
        (biased, ["a bias"]),
        (rectified, ["a bias", "the activation relu"]),
        (smoothed, ["a bias", "the activation gelu"]),
        (respelt, ["the activation gelu"]),
    ],
)
def test_all_becomes_one_node(function, folds):
    sdfg = graph(function)
    fold(sdfg)
    sdfg.validate()
    assert counts(sdfg) == (1, 0) and not any(array.transient for array in sdfg.arrays.values())
    (row,) = explain(dace.SDFG.from_json(sdfg.to_json()))
    assert {f"folded: {text}" for text in folds} <= set(row.steps)


KEPT = [read_again, part_read_again, overlapping_factor, overlapping_bias, promoted_by_the_bias]


@pytest.mark.parametrize("function", [*KEPT, promoted_by_a_constant, too_few_digits, other_maxima, steps_that_cancel])
def test_nothing_is_folded(function):
    assert graph(function).apply_transformations_repeated(FoldEpilogue) == 0


def test_no_other_fold_moves_work_across_an_epilogue():
    def layers(A: Matrix, B: Matrix, v: Vector):
        return 2 * np.maximum(np.maximum(A @ B + 3 * v, 0) @ B, 0) + A

    sdfg = graph(layers)
    fold(sdfg)
    assert [(node.alpha, node.beta, node.activation) for node, _ in nodes_of(sdfg)] == [(1, 0, "relu")] * 2


def case(dtype, activation, axis, sides=(24, 40, 16), *, text="ik,kj->ij", bias=None, output=None, **options):
    """Every fifth row of the first factor holds a NaN."""
    (*terms, labels), extents = text.replace("->", ",").split(","), dict(zip("ijk", sides), b=3)
    *shapes, shape = (tuple(map(extents.get, term)) for term in (*terms, labels))
    inputs = {f"_x{i}": Array(shape, dtype, options.get("order", "C")) for i, shape in enumerate(shapes)}
    inputs |= {} if axis is None else {"_bias": Array((shape[axis],), dtype, **bias or {})}

    def node():
        made = blas.Einsum("layer", text, alpha=0.25)
        made.activation, made.bias_axis = activation, axis
        return made

    def prepare(a, *_):
        a[..., ::5, :1] = np.nan

    def reference(a, b, vector=None):
        x = np.einsum(text, a, b).astype(float) / 4
        x += 0 if axis is None else vector.reshape(-1, *[1] * (x.ndim - 1 - axis))
        gelu = 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
        return {None: x, "relu": np.maximum(x, 0), "gelu": gelu}[activation]

    name = f"{np.dtype(dtype)} {activation} {text} {sides} bias along {axis} {bias} {output} {options}"
    outputs = {"_y": Array(shape, dtype, **output or {})}
    return Case(name, node, inputs, outputs, reference, options.get("symbolic", False), prepare=prepare)


def layouts(dtype):
    return [
        case(dtype, "relu", 1, (70, 90, 50)),
        case(dtype, "gelu", 0, (5, 4, 3)),
        case(dtype, None, 1, bias={"steps": (-2,)}, symbolic=True),
        case(dtype, "relu", 1, text="bik,bkj->bij"),
        case(dtype, "relu", 1, (4, 5, 0)),
    ]


@pytest.mark.parametrize("name", ["native", "pure"])
def test_the_numbers_on_the_host(name):
    """`pure` stands for all that leave the epilogue to a map."""
    strided, vector = (
        case(np.float64, "gelu", 1, output={"steps": (2, -1)}),
        case(np.float64, "relu", 0, text="ik,k->i"),
    )
    in_place = dataclasses.replace(vector, outputs={"_y": vector.inputs["_bias"]})
    assert_conforms(name, [*layouts(np.float64), strided, in_place, case(np.float16, "relu", 1)])


def gpu_cases():
    """cuBLASLt's kernels differ by type, size and alignment, and some would lose a NaN in ReLU."""
    sizes = [(24, 40, 16), (33, 17, 9), (512, 1024, 256), (64, 64, 4096)]
    types = [np.float16, BFLOAT16, np.float32, np.float64]
    cases = [case(dtype, "relu", 1, sides) for dtype in types for sides in sizes[:2]]
    cases += [case(dtype, None, 1, sides) for dtype in types for sides in sizes[1:]]
    cases += [case(dtype, activation, 1) for dtype in types for activation in (None, "gelu")]
    cases += [case(dtype, "relu", None, order="F") for dtype in types]
    cases += [case(dtype, None, 1, bias={"steps": (1,)}) for dtype in types]
    return cases + layouts(np.float32)


@pytest.mark.gpu
def test_the_numbers_on_a_gpu(gpu_blas):
    """One graph: the library's cases, and then some that are pinned to our own kernel."""
    own = "CUDA" if gpu_blas == "cuBLAS" else "HIP"
    cases = [pinned(each, need(gpu_blas)) for each in gpu_cases()]
    cases += [pinned(case(np.float32, activation, axis), own) for activation, axis in [("relu", 1), ("gelu", 0)]]
    cases += [pinned(case(np.float32, "relu", 1, (6, 4, 20_000)), own), pinned(case(np.float16, "gelu", 1), own)]
    assert_conforms("auto", cases, gpu=True)


def pinned(each, name):
    def node():
        made = each.node()
        made.implementation = name
        return made

    return dataclasses.replace(each, name=f"{name} {each.name}", node=node)


@pytest.mark.optimised
def test_jit_gives_numpys_answer_with_a_selection_that_knows_no_relation(monkeypatch):
    class Earlier(extend.Expansion):
        name = "earlier"

        def code(self, site):
            assert site.node.relation is None and "_bound" not in site.inputs
            mask, count = site.inputs["_mask"], site.outputs.get("_count")
            keep = f"{site.outputs['_c'].pointer}[n] = {site.inputs['_a'].pointer}[i];" if "_c" in site.outputs else ""
            loop = f"for (int i = 0; i < {mask.shape[0]}; ++i) if ({mask.pointer}[i]) {{ {keep} ++n; }}"
            return f"int n = 0; {loop}" + (f"*{count.pointer} = n;" if count else "")

    def program(x, W, b):
        h = x @ W + b
        gelu = 0.5 * h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        return gelu, np.maximum(W.T @ x.T + b[:, None], 0), b[b > 0.5]

    rng = np.random.default_rng(0)
    x, W, b = (rng.standard_normal(shape) for shape in ((50, 40), (40, 60), 60))
    x[3, 3] = np.nan
    primitives.expansions()  # Loads the backends, before the list is set aside.
    monkeypatch.setattr(primitives, "_expansions", list(primitives._expansions))
    extend.register(primitives, Earlier(), primitives.Select)
    with change_default(primitives, "earlier"), change_default(blas, "native"):
        steps = [step for row in explain(jit(program), x, W, b) for step in row.steps]
        assert sum(", with bias and " in step for step in steps) == 2 and "a separate map for the folded work" in steps
        for pair in zip(jit(program)(x, W, b), program(x, W, b), strict=True):
            np.testing.assert_allclose(*pair, atol=1e-13)
