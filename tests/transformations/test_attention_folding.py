"""Where attention is folded and where it is not. Most graphs are run with NumPy, node by node."""

import dace
import numpy as np
import pytest
import scipy.special
from dace.sdfg.performance_evaluation import work_depth
from support import attentions
from support.arrays import noise
from support.dataflows import emulate, kinds
from support.oracle import agree, assert_same, copied

from libnodes import attention, blas, change_default, explain, jit, primitives, transform_loops
from libnodes.folding import FoldAttention, fold
from libnodes.nodes.node import nodes_of
from libnodes.sdfg.site import Site


def softmax(s):
    terms = np.exp(s - s.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)


def plain(q, k, v):
    return softmax(q @ k.mT / 4) @ v


def matrices(rows=40, keys=40, width=8, dtype=np.float32):
    rng = np.random.default_rng(0)
    return tuple(rng.standard_normal((2, length, width)).astype(dtype) for length in (rows, keys, keys))


def emulated(sdfg, names, arguments, **symbols):
    result = sdfg.arrays["__return"]
    memory = dict(zip(names, map(np.asarray, copied(arguments))), __return=np.zeros(result.shape, result.dtype.type))
    with np.errstate(all="ignore"):
        emulate(sdfg, memory, **symbols)
    return memory["__return"]


def described(sdfg):
    ((node, state),) = [pair for pair in nodes_of(sdfg) if isinstance(pair[0], attention.Attention)]
    return Site(node, state).problem.attending


def nodes(function, *arguments):
    return [row.node for row in explain(function, *arguments)]


@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 125), marks=pytest.mark.extended)])
def test_each_usual_spelling_is_one_node_that_gives_numpys_result(seeds):
    for seed in seeds:
        function, arguments = attentions.drawn(seed, longest=70)
        with change_default(attention, "native"):
            sdfg = jit(function).to_sdfg(*arguments)
        assert [kind for kind in kinds(sdfg) if kind not in ("Elementwise", "Permute")] == ["Attention"], (
            function.source
        )
        rows, keys = arguments[0].shape[2], arguments[1].shape[2]
        shapes = [array.shape for array in sdfg.arrays.values() if array.transient]
        assert rows < 50 or not any(shape[-2:] == (rows, keys) for shape in shapes), function.source
        names, symbols = ("q", "k", "v", "mask", "bias", "t", "w"), dict.fromkeys(sdfg.free_symbols, arguments[-1])
        attentions.check(function, arguments, emulated(sdfg, names, arguments, **symbols))


def returns_weights(q, k, v):
    weights = softmax(q @ k.mT)
    return np.concatenate([weights @ v, weights], -1)


def reads_scores_again(q, k, v):
    scores = q @ k.mT
    return softmax(scores) @ v + scores.min()


def reads_totals_again(q, k, v):
    terms = np.exp(q @ k.mT)
    totals = terms.sum(-1, keepdims=True)
    return terms / totals @ v + np.log(totals)


def two_values(q, k, v):
    weights = softmax(q @ k.mT)
    return weights @ v + weights @ k


def along_the_rows(q, k, v):
    return scipy.special.softmax(q @ k.mT, -2) @ v


def totals_of_other_rows(q, k, v):
    terms = np.exp(q @ k.mT)
    return terms / terms.sum(-1)[:, None] @ v


def one_maximum(q, k, v):
    terms = np.exp((scores := q @ k.mT) - scores.max())
    return terms / terms.sum(-1, keepdims=True) @ v


def other_totals(q, k, v):
    scores = q @ k.mT
    return np.exp(scores) / np.exp(2 * scores).sum(-1, keepdims=True) @ v


def other_maximum(q, k, v):
    terms = np.exp(2 * (scores := q @ k.mT) - scores.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True) @ v


def some_keys(q, k, v):
    return softmax(q @ k.mT)[..., :30] @ v[:, :30]


def masked_afterwards(q, k, v):
    return np.tril(softmax(q @ k.mT)) @ v


def symmetric(q, k, v):
    return softmax((scores := q @ k.mT) + scores.mT) @ v


def rounded_weights(q, k, v):
    return (softmax(q @ k.mT) * 9).astype(np.int8).astype(v.dtype) @ v


def one_score_changed(q, k, v):
    scores = q @ k.mT
    scores[:, 0] = 1
    return softmax(scores) @ v


def values_from_scores(q, k, v):
    return softmax(scores := q @ k.mT) @ scores


def changes_its_keys(q, k, v):
    scores = q @ k.mT
    k += scores[..., :8]
    return softmax(scores) @ k


def of_integers(q, k, v):
    return softmax(q.astype(np.int32) @ k.astype(np.int32).mT) @ v


@pytest.mark.parametrize(
    "function",
    [
        *(returns_weights, reads_scores_again, reads_totals_again, two_values, along_the_rows, totals_of_other_rows),
        *(one_maximum, other_totals, other_maximum, some_keys, masked_afterwards, symmetric, rounded_weights),
        *(one_score_changed, values_from_scores, changes_its_keys, of_integers),
    ],
)
def test_other_work_is_not_folded(function):
    assert "Attention" not in nodes(function, *matrices())


def with_a_sink(q, k, v):
    scores, sink = q @ k.mT, v[:, :1, :1]
    top = np.maximum(scores.max(-1, keepdims=True), sink)
    terms = np.exp(scores - top)
    return terms / (terms.sum(-1, keepdims=True) + np.exp(sink - top)) @ v


def zero_where_hidden(q, k, v):
    scores = np.where(np.tri(40, k=-1, dtype=bool), q @ k.mT, -np.inf)
    top = scores.max(-1, keepdims=True)
    terms = np.exp(scores - np.where(np.isfinite(top), top, 0))
    return terms @ v / np.maximum(terms.sum(-1, keepdims=True), 1e-30)


def overflowing(q, k, v):
    terms = np.exp(q @ k.mT * 15)
    return terms / terms.sum(-1, keepdims=True) @ v


def swallowed_logarithm(q, k, v):
    """In the hidden row the logarithm of the total is lost beside the fill, so the weights are 1."""
    scores = np.where(np.tri(40, k=-1, dtype=bool), q @ k.mT, -1e9)
    return np.exp(scores - scipy.special.logsumexp(scores, -1, keepdims=True)) @ v


def some_scores(q, k, v):
    return softmax((q @ k.mT)[:, ::-2, 5:]) @ v[:, 5:]


def one_column(q, k, v):
    return softmax(q[0] @ k[1].T) @ v[0, :, 3]


def updates_an_input(q, k, v):
    q += plain(q, q, q)
    return q * 2


def two_layers(q, k, v):
    hidden = np.triu(np.full((40, 40), -np.inf, np.float32), 1)
    return softmax((softmax(q @ k.mT + hidden) @ v) @ k.mT + hidden) @ v


@pytest.mark.parametrize(
    "function",
    [
        *(with_a_sink, zero_where_hidden, overflowing, swallowed_logarithm),
        *(some_scores, one_column, updates_an_input, two_layers),
    ],
)
def test_unusual_attention_is_folded_with_its_meaning(function):
    arguments = matrices()
    sdfg = jit(function).to_sdfg(*arguments)
    assert {*kinds(sdfg)} - {"Elementwise"} == {"Attention"}
    with np.errstate(all="ignore"):
        assert_same(emulated(sdfg, "qkv", arguments), function(*copied(arguments)))


def rolls_its_cache(q, k, v):
    result = plain(q, k, v)
    k[:, :-1] = k[:, 1:]
    return result


def divides_last_and_clears_its_values(q, k, v):
    terms = np.exp(q @ k.mT)
    result = terms @ v / terms.sum(-1, keepdims=True)
    v[:, 0] = 0
    return result


def hides_one_more_key(q, k, v):
    bias = v[:, None, :, 0].copy()
    result = softmax(q @ k.mT + bias) @ v
    bias[..., 0] = -np.inf
    return result + softmax(q @ k.mT + bias) @ v


@pytest.mark.parametrize("function", [rolls_its_cache, divides_last_and_clears_its_values, hides_one_more_key])
def test_a_later_write_to_an_operand_does_not_prevent_the_fold(function):
    assert {*nodes(function, *matrices())} - {"Elementwise"} == {"Attention"}
    agree(function, matrices())


def test_shared_heads_and_masks_take_no_memory():
    def grouped(x, k, v):
        q = x.reshape(2, 70, 6, 8).transpose(0, 2, 1, 3)
        scores = q @ np.repeat(k, 3, axis=1).mT / np.sqrt(8) + (1 - np.triu(np.tril(np.ones((70, 90)), 20), -5)) * -1e9
        return (softmax(scores) @ np.repeat(v, 3, axis=1)).transpose(0, 2, 1, 3).reshape(2, 70, 48).astype(x.dtype)

    sdfg = jit(grouped).to_sdfg(*(noise(*x, dtype=np.float32) for x in [(2, 70, 48), *[(2, 2, 90, 8)] * 2]))
    work = described(sdfg)
    assert kinds(sdfg) == ["Attention"] and not work.operands and work.factor is None
    assert list(work.extents.values()) == [2, 2, 3, 70, 90, 8, 8] and "C" not in work.k.strides
    assert (work.score.dtype, work.weight_type, work.output.dtype) == (np.float64, np.float32, np.float32)
    simple = work.simple
    assert (simple.lower.value, simple.upper.value, simple.fill, simple.adds_fill) == (-5, 20, -1e9, True)


def test_half_precision_is_read_as_it_lies():
    def scaled(q, k, v):
        return softmax(((q * 0.5) @ k.mT).astype(np.float32)).astype(v.dtype) @ v

    def widened(q, k, v):
        return plain(*(x.astype(np.float32) for x in (q, k, v)))

    for function, scale, weight_type in ((scaled, 0.5, np.float16), (widened, 0.25, np.float32)):
        work = described(sdfg := jit(function).to_sdfg(*matrices(dtype=np.float16)))
        assert (kinds(sdfg), work.simple.scale.value, work.weight_type) == (["Attention"], scale, weight_type)


def test_a_mask_that_is_made_before_a_loop_is_a_formula():
    def layers(q, k, v, count):
        visible = np.arange(40)[:, None] >= np.arange(40)
        for _ in range(count):
            q[...] = softmax(np.where(visible, q @ k.mT, -np.inf)) @ v

    sdfg = jit(layers).to_sdfg(*matrices(), 3)
    assert described(sdfg).simple.upper.value == 0
    assert not any(array.shape[-2:] == (40, 40) for array in sdfg.arrays.values())


@pytest.mark.parametrize("sizes", [(4, 4, 16), (900, 8, 16), (64, 64, 512), (1, 20_000, 64)])
def test_auto_keeps_the_products_where_they_are_quicker(sizes):
    assert "Attention" not in nodes(plain, *matrices(*sizes))
    with change_default(attention, "native"):
        assert nodes(plain, *matrices(*sizes)) == ["Attention"]


def test_explain_says_why_attention_is_not_folded():
    def with_weights(q, k, v):
        weights = softmax(q @ k.mT)
        return weights @ v, weights

    def steps(function, *sizes):
        return "\n".join(step for row in explain(function, *matrices(*sizes)) for step in row.steps)

    assert "not folded into an Attention: the scores, the weights or their totals are used again" in steps(with_weights)
    assert "not folded into an Attention: native: the matrices are so small" in steps(plain, 4, 4)
    assert "not folded" not in steps(plain)
    with change_default(blas, "OpenBLAS"):
        assert "its parts were asked to run on OpenBLAS" in steps(plain)


def test_a_named_library_keeps_its_nodes():
    arguments = matrices()
    for library, name in ((blas, "OpenBLAS"), (blas, "pure"), (primitives, "pure")):
        with change_default(library, name):
            assert "Attention" not in nodes(plain, *arguments)
    with change_default(blas, "native"):
        assert [(row.node, row.implementation) for row in explain(plain, *arguments)] == [("Attention", "native")]
    sdfg = jit(plain).to_sdfg(*arguments)
    with change_default(blas, "pure"):
        (row,) = explain(sdfg)
    assert (row.implementation, row.reason) == ("pure", "auto: the default for products is pure")


def test_tuned_passes_over_a_mask_whose_bound_is_not_known_yet():
    def window(q, k, v, width):
        return softmax(np.where(np.tri(40, k=width, dtype=bool), q @ k.mT, -np.inf)) @ v

    with change_default(blas, "tuned"):
        (row,) = explain(window, *matrices(), 3)
    assert (row.node, row.implementation) == ("Attention", "native") and "not tuned" in row.reason


def test_work_and_depth_are_counted():
    sdfg, found = jit(plain).to_sdfg(*matrices(40, 32)), {}
    work_depth.analyze_sdfg(sdfg, found, work_depth.get_tasklet_work_depth, [], False)
    assert found[work_depth.get_uuid(sdfg)] == (2 * 2 * 40 * 32 * 16, 3 + 1 + 2 * 5 + 5)


def test_a_script_folds_a_plain_program_unless_it_has_pinned_a_product():
    @dace.program
    def program(q: dace.float32[30, 8], k: dace.float32[50, 8], v: dace.float32[50, 8]):
        scores = q @ k.T * 0.25
        terms = np.exp(scores - np.max(scores, axis=1, keepdims=True))
        return terms / np.sum(terms, axis=1, keepdims=True) @ v

    with change_default(blas, "auto"):
        folded, pinned = program.to_sdfg(), program.to_sdfg()
    next(node for node, _ in nodes_of(pinned) if node.library is blas).implementation = "OpenBLAS"
    fold(pinned)
    assert "Attention" not in kinds(pinned)
    assert folded.apply_transformations_repeated(FoldAttention) == 1 and kinds(folded) == ["Attention"]
    q, k, v = (x[0].copy() for x in matrices(30, 50))
    assert_same(dace.SDFG.from_json(folded.to_json())(q, k, v), plain(q, k, v))


def test_a_loop_around_a_folded_node_can_be_transformed():
    def heads(q, k, v, out):
        for head in range(len(q)):
            out[head] = plain(q[head], k[head], v[head])

    arguments = [noise(64, 40, 8, dtype=np.float32) for _ in range(4)]
    with change_default(primitives, "native"):  # Under a named default the loop stays as it is.
        sdfg = jit(heads).to_sdfg(*arguments)
    assert "Attention" in kinds(sdfg)
    for node, _ in nodes_of(sdfg):
        node.made_under = None
    assert [verdict.reason for verdict in transform_loops(sdfg) if verdict.runs == "in order"] == []
    sdfg(*arguments)
    assert_same(arguments[3], plain(*arguments[:3]))


def test_no_keys_are_an_error_only_where_numpy_takes_their_maximum():
    def first_keys(q, k, v, count, shifts):
        scores = q @ k[:, :count].mT
        terms = np.exp(scores - scores.max(-1, keepdims=True) if shifts else scores)
        totals = terms.sum(-1, keepdims=True)
        return terms / totals @ v[:, :count]

    def shifted(q, k, v, count):
        return first_keys(q, k, v, count, True)

    def unshifted(q, k, v, count):
        return first_keys(q, k, v, count, False)

    for function in (shifted, unshifted):
        assert (described(jit(function).to_sdfg(*matrices(), 30)).factor is None) == (function is shifted)
        agree(function, (*matrices(), 30), (*matrices(), 0))
