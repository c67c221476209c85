"""The Attention node by itself: each expansion against NumPy, what it proves of its score, and its checks."""

import dace
import numpy as np
import pytest
from support.backends import targets
from support.graphs import graph_of, only_node
from support.oracle import assert_same

from libnodes import attention, change_default, explain, jit
from libnodes.attention import Attention
from libnodes.ir import arithmetic
from libnodes.ir.formulas import BOOL, INDEX, Constant, Load, Position, cast, integer, same_type
from libnodes.ir.formulas import test as comparison
from libnodes.ir.scores import Score
from libnodes.planning.steps import Strided
from libnodes.testing import assert_conforms, attention_cases

F4 = np.dtype(np.float32)
PRODUCT, ROW, KEY = Load("product", F4), Position(0), Position(1)
SHAPES = {"_q": (30, 8), "_k": (40, 8), "_v": (40, 5)}


@pytest.mark.parametrize(("name", "gpu"), targets(attention.expansions()))
def test_matrix(name, gpu, request):
    """`pure` is made of nodes that have matrices of their own. On a GPU each case compiles its own kernels."""
    step = 1 if request.config.getoption("--thorough") else 47 if name == "pure" or gpu else 11
    assert_conforms(name, attention_cases()[::step], gpu=gpu)


def random_formula(rng, dtype, depth):
    """Of the product, the positions and an operand of each kind."""

    def part(kind):
        return random_formula(rng, kind, depth - 1)

    if depth == 0 or rng.random() < 0.15:
        leaves = {
            F4: [PRODUCT, Load("bias", F4), *(Constant.of(x, F4) for x in (0, 1, -3.5, -1e9, -np.inf, 3e38))],
            INDEX: [ROW, KEY, ROW, KEY, *map(integer, (0, 3, -2, 2**62))],
            BOOL: [Load("mask", BOOL), comparison("less", ROW, KEY), Constant.of(True, BOOL)],
        }[dtype]
        return leaves[rng.integers(len(leaves))]
    if (turn := rng.random()) < 0.2:
        return same_type("where", part(BOOL), part(dtype), part(dtype))
    if turn < 0.35:
        return cast(part([F4, INDEX, BOOL][rng.integers(3)]), dtype)
    if dtype == BOOL and turn < 0.7:
        kind = [F4, INDEX][rng.integers(2)]
        relation = str(rng.choice(["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]))
        return comparison(relation, part(kind), part(kind))
    both = ["add", "subtract", "multiply", "minimum", "maximum", "negative", "absolute"]
    names = {F4: [*both, "divide", "tanh", "exp"], INDEX: [*both, "floor_divide", "remainder"]}
    name = str(rng.choice(names.get(dtype, ["logical_and", "bitwise_or", "bitwise_xor", "invert", "logical_not"])))
    return same_type(name, *(part(dtype) for _ in range(getattr(np, name).nin)))


def evaluated(formula, values):
    return arithmetic.evaluate(formula, lambda leaf: values[leaf.source if isinstance(leaf, Load) else leaf.axis])


def test_what_is_proved_of_a_random_score_holds_in_a_random_tile():
    rng, bounded, simple = np.random.default_rng(0), 0, 0
    operands = {name: Strided(name, dtype, {"i": 4, "j": 1}) for name, dtype in (("bias", F4), ("mask", BOOL))}
    for _ in range(1500):
        formula = random_formula(rng, F4, 3)
        if rng.random() < 0.5:
            formula = same_type("where", random_formula(rng, BOOL, 2), PRODUCT, random_formula(rng, F4, 1))
        score, special = Score(formula, operands, 0), [0, 1, -1e9, np.inf, -np.inf, np.nan][: rng.integers(1, 7)]
        i, j = rng.integers(9) + np.arange(3)[:, None], rng.integers(9) + np.arange(4)
        s, bias = (np.where(rng.random((3, 4)) < 0.2, rng.choice(special), rng.normal(size=(3, 4))) for _ in "sb")
        mask = rng.random((3, 4)) < rng.choice([0, 0.5, 1])
        values = {"product": s.astype(F4), "bias": bias.astype(F4), "mask": mask, 0: i, 1: j}
        scores = np.broadcast_to(evaluated(formula, values), (3, 4))
        np.testing.assert_array_equal(np.broadcast_to(evaluated(score.formula, values), (3, 4)), scores)
        ranges = {f"{name}_low": x.min() for name, x in (values | {"i": i, "j": j}).items()}
        ranges |= {f"{name}_high": x.max() for name, x in (values | {"i": i, "j": j}).items()}
        if not np.isnan(ceiling := evaluated(score.ceiling, ranges)):
            assert (scores <= ceiling).all(), formula
            bounded += 1
        if (found := score.simple) and not found.adds_fill and not found.bias:
            visible = mask != found.hides if found.mask else np.ones((3, 4), bool)
            visible &= j - i >= evaluated(found.lower, {}) if found.lower else True
            visible &= j - i <= evaluated(found.upper, {}) if found.upper else True
            with np.errstate(all="ignore"):
                scaled = (evaluated(found.scale, {}) * values["product"]).astype(F4)
            np.testing.assert_allclose(np.where(visible, scaled, found.fill or 0), scores, 1e-6)
            assert visible.all() or not evaluated(score.is_open, ranges)
            simple += found.fill is not None
    assert bounded > 700 and simple > 50


@pytest.mark.parametrize(
    ("score", "shapes", "error", "message"),
    [
        (PRODUCT, {"_k": (40, 7)}, ValueError, "axis 1 of _q has size 8, but must match 7"),
        (PRODUCT, {"_v": (2, 40, 5)}, ValueError, "may have only 2 axes"),
        (PRODUCT, {"_k": (0, 8), "_v": (0, 5)}, ValueError, "there are no keys"),
        (same_type("add", PRODUCT, Load("_b", F4)), {}, ValueError, "nothing is connected to _b"),
        (same_type("add", PRODUCT, Load("_b", F4)), {"_b": (30,)}, ValueError, "axis 0 of _b has size 30"),
        (same_type("add", PRODUCT, Load("total", F4)), {}, ValueError, "cannot load total"),
        (Load("product", np.dtype(np.float16)), {}, TypeError, "loads float16 from a product of float32"),
        (cast(PRODUCT, INDEX), {}, TypeError, "must give a real floating-point type"),
    ],
)
def test_unfit_operands_are_named(score, shapes, error, message):
    sdfg = graph_of(Attention("attention", score), SHAPES | shapes, {"_c": (30, 5)}, dace.float32)
    with pytest.raises(error, match=message):
        only_node(sdfg).validate(sdfg, sdfg.start_block)


def test_tuned_checks_and_measures_it():
    sdfg = graph_of(Attention("attention"), SHAPES, {"_c": (30, 5)}, dace.float32)
    with change_default(attention, "tuned"):
        (row,) = explain(sdfg)
    assert row.timings.keys() == {"native", "pure"} and row.flops == 2 * 30 * 40 * 13


def test_its_output_may_be_an_input():
    inputs = {"_q": ("x[0:30, 0:8]", (40, 8)), "_k": ("x[0:40, 0:8]", (40, 8)), "_v": ("x[0:40, 0:8]", (40, 8))}
    sdfg = graph_of(Attention("attention"), inputs, {"_c": ("x[10:40, 0:8]", (40, 8))})
    x = np.random.default_rng(0).random((40, 8))
    terms = np.exp(x[:30] @ x.T)
    expected = np.concatenate([x[:10], terms / terms.sum(1, keepdims=True) @ x])
    jit(sdfg)(x=x)
    assert_same(x, expected)
