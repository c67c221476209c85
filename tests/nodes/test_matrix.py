"""Compiled nodes against NumPy, many to an SDFG, with the environment of each checked."""

import dataclasses

import dace
import numpy as np
import pytest
from support.products import draw

from libnodes import blas
from libnodes.engines import expansion
from libnodes.nodes.arrangement import Arrangement
from libnodes.planning.dtypes import ALL_TYPES, BLAS_TYPES, HALVES
from libnodes.planning.steps import Direct, Gemm, Small
from libnodes.sdfg.operand import Operand
from libnodes.testing import Array, Case, assert_conforms, failures, product_cases

TYPES = [*BLAS_TYPES, np.dtype(np.float16)]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.in_parts(3)
def test_matrix(target, dtype, thorough, part):
    """Without --thorough, about half of the cases are divided among the types."""
    name, gpu = target
    cases = product_cases([dtype])[slice(None) if thorough else slice(TYPES.index(dtype), None, 9)]
    if dtype not in (blas.expansions()[name].dtypes or ALL_TYPES):
        # These fall back to an implementation that has its own matrix.
        assert failures(name, cases[::7][part], gpu=gpu) == {}
    else:
        assert_conforms(name, cases[part], gpu=gpu)


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["host", "gpu"])
@pytest.mark.in_parts(2)
def test_auto_on_the_other_types(gpu, part):
    dtypes = [dtype for dtype in ALL_TYPES if dtype not in (np.float16, *BLAS_TYPES)]
    assert_conforms("auto", product_cases(dtypes)[::29][part], gpu=gpu)


@pytest.mark.gpu
@pytest.mark.in_parts(4)
def test_a_gpu_library_copies_host_operands_in_and_out(gpu_blas, part):
    assert_conforms(gpu_blas, product_cases([np.float32, np.complex128])[::3][part], gpu=False)


def random_case(seed, any_type):
    product = draw(seed, any_type)
    inputs = {f"_x{position}": array for position, array in enumerate(product.inputs)}

    def make():
        node = blas.Einsum("random", product.text, alpha=product.alpha, beta=product.beta)
        node.arrangements = {
            connector: dataclasses.replace(Arrangement.plain(array.shape), conjugate=conjugate)
            for (connector, array), conjugate in zip(inputs.items(), product.conjugated)
        }
        return node

    addend = {"_cin": product.addend or product.output} if product.beta else {}
    return Case(
        f"{seed}: {product}",
        make,
        {**inputs, **addend},
        {"_y": product.output},
        lambda *arrays: product.reference(arrays[: len(inputs)], arrays[-1]),
        product.symbolic,
    )


@pytest.mark.in_parts(6)
def test_random_products(target, thorough, part):
    name, gpu = target
    first = 1000 * list(blas.expansions()).index(name)
    seeds = range(first, first + (240 if thorough else 30))[part]
    assert_conforms(name, [random_case(seed, name in ("pure", "native")) for seed in seeds], gpu=gpu)


def einsum_case(text, sizes, dtype, **layout):
    *terms, output = text.replace("->", ",").split(",")
    inputs = {f"_x{i}": Array(tuple(sizes[x] for x in term), dtype, **layout) for i, term in enumerate(terms)}
    result = Array(tuple(sizes[x] for x in output), dtype)
    reference = lambda *arrays: np.einsum(text, *arrays, optimize=True)  # noqa: E731
    return Case(f"{text} {sizes} {np.dtype(dtype)}", lambda: blas.Einsum("e", text), inputs, {"_y": result}, reference)


@pytest.mark.optimised
def test_sizes_that_take_many_tiles_and_threads(target, thorough):
    """Permutes with ragged tiles, long and short sums, and batches past 65,535."""
    rng, cases = np.random.default_rng(1), []
    for number in range(36 if thorough else 12):
        letters = "abcdef"[: rng.integers(2, 7)]
        shares = rng.dirichlet(np.ones(len(letters)))
        sizes = {label: max(2, int(300_000**share)) for label, share in zip(letters, shares)}
        output = "".join(rng.permutation(list(letters)))[: len(letters) if number % 3 else rng.integers(len(letters))]
        dtypes = (*BLAS_TYPES, *HALVES) if len(output) == len(letters) else BLAS_TYPES
        dtypes = [d for d in dtypes if d in (blas.expansions()[target[0]].dtypes or ALL_TYPES)]
        cases.append(einsum_case(f"{letters}->{output}", sizes, dtypes[number % len(dtypes)]))
    cases += [
        einsum_case("ab->ba", {"a": 512, "b": 256}, np.float32, steps=(-1, 2)),
        einsum_case("bik,bjk->bji", {"b": 3001, "i": 13, "k": 6, "j": 11}, np.float32),
        einsum_case("ik,bkj->bij", {"b": 3001, "i": 3, "k": 6, "j": 7}, np.complex64),
        einsum_case("ab->b", {"a": 200_000, "b": 3}, np.float32),
        einsum_case("ab->", {"a": 1500, "b": 700}, np.float64),
        einsum_case("ab,cb->cab", {"a": 70, "b": 90, "c": 33}, np.complex64),
        einsum_case("ab,ba->ab", {"a": 300, "b": 501}, np.float32),
        einsum_case("bik,bkj->bij", {"b": 70_000, "i": 2, "k": 3, "j": 2}, np.float32),
        einsum_case("bik,bkj->bij", {"b": 70_000, "i": 2, "k": 3, "j": 2}, np.float16),
        einsum_case("bik,bkj->bij", {"b": 6, "i": 90, "k": 80, "j": 70}, np.float64),
        einsum_case("aebf,fdec->dcba", {"a": 9, "b": 10, "c": 11, "d": 12, "e": 13, "f": 14}, np.float64),
    ]
    assert_conforms(target[0], cases, gpu=target[1])


def test_a_planted_wrong_stride_is_caught(target, monkeypatch):
    """The matrix must notice a fault in the strides that each backend is given."""
    name, gpu = target
    if isinstance(blas.expansions()[name], expansion.PlannedExpansion):
        emit = expansion.emit

        def halved(step):
            if not isinstance(step, Gemm | Direct) or not step.loops:
                return step
            nest = "batch" if isinstance(step, Small) else "loops"
            *outer, loop = getattr(step, nest)
            wrong = dataclasses.replace(loop, strides=(loop.strides[0], *(int(s / 2) for s in loop.strides[1:])))
            return dataclasses.replace(step, **{nest: (*outer, wrong)})

        def faulty(plan, *rest):
            branches = tuple(dataclasses.replace(b, steps=tuple(map(halved, b.steps))) for b in plan.branches)
            return emit(dataclasses.replace(plan, branches=branches), *rest)

        monkeypatch.setattr(expansion, "emit", faulty)
    else:
        element = Operand.element

        def faulty(self, indices):
            return element(self, indices if self.is_output else [dace.symbolic.int_floor(indices[0], 2), *indices[1:]])

        monkeypatch.setattr(Operand, "element", faulty)
    cases = [case for case in product_cases([np.float64], [blas.BatchedMatMul]) if not case.symbolic]
    assert set(failures(name, cases, gpu=gpu)) == {case.name for case in cases}
