"""Products as plain data: seeded random ones, and dense ones of given sizes."""

import random
from dataclasses import dataclass

import numpy as np

from libnodes.planning.contraction import Contraction, Tensor
from libnodes.planning.dtypes import ALL_TYPES, BLAS_TYPES, HALVES, accumulator, promote
from libnodes.planning.extents import dense_strides
from libnodes.testing import Array


@dataclass
class Product:
    terms: list[str]
    output_labels: str
    inputs: list[Array]
    output: Array
    conjugated: list[bool]
    alpha: complex
    beta: complex
    addend: Array | None  # None: the output's old value.
    symbolic: bool

    @property
    def text(self):
        return f"{','.join(self.terms)}->{self.output_labels}"

    def reference(self, inputs, old):
        """The expected result, in a type wide enough to be exact. Integers keep their own type."""
        dtype = np.dtype(self.output.dtype)
        wide = dtype if dtype.kind in "biu" else np.promote_types(accumulator(dtype), np.float64)
        factors = [(x.conj() if c and x.dtype.kind == "c" else x).astype(wide) for x, c in zip(inputs, self.conjugated)]
        result = np.einsum(self.text, *factors) * np.array(self.alpha).astype(wide)
        return result + np.array(self.beta).astype(wide) * old.astype(wide) if self.beta else result


def draw(seed, any_type=False):
    """A random product. `any_type` adds integers and bools, which no BLAS supports."""
    rng = random.Random(seed)
    letters = rng.sample("abcdijkMN", rng.randint(1, 6))
    sizes = {label: rng.choice([1, 2, 2, 3, 3, 4, 5, 9] + [0] * (rng.random() < 0.15)) for label in letters}
    terms = []
    for _ in range(rng.choice([1, 2, 2, 2, 2, 2, 3, 4])):
        term = rng.sample(letters, min(len(letters), rng.choice([0, 1, 2, 2, 3, 3, 4, 4])))
        if term and rng.random() < 0.08:
            term.insert(rng.randrange(len(term)), rng.choice(term))
        terms.append("".join(term))
    used = sorted(set("".join(terms)))
    output_labels = "".join(rng.sample(used, rng.randint(0, len(used))))
    shapes = []
    for term in terms:
        broadcast = {label for label in sorted(set(term)) if rng.random() < 0.06}
        shapes.append(tuple(1 if label in broadcast else sizes[label] for label in term))
    extents = {
        label: np.broadcast_shapes(*((s[t.index(label)],) for t, s in zip(terms, shapes) if label in t))[0]
        for label in used
    }
    main = rng.choice(ALL_TYPES if any_type else (*BLAS_TYPES, *BLAS_TYPES, *HALVES))
    dtypes = [main] + [rng.choice(ALL_TYPES) if rng.random() < 0.15 else main for _ in terms[1:]]
    rng.shuffle(dtypes)
    dtype = promote(dtypes)
    shape = tuple(extents[label] for label in output_labels)
    scalars = {"c": [1, 2, -1 + 2j], "b": [1], "u": [1, 2]}.get(dtype.kind, [1, 1, -2])
    beta = rng.choice([0, 0, *scalars])
    addend = None
    if beta and rng.random() < 0.5:
        addend = _array(rng, tuple(n if rng.random() < 0.8 else 1 for n in shape[rng.randint(0, len(shape)) :]), dtype)
    return Product(
        terms,
        output_labels,
        [_array(rng, shape, dtype) for shape, dtype in zip(shapes, dtypes)],
        _array(rng, shape, dtype),
        [rng.random() < 0.25 for _ in terms],
        rng.choice(scalars),
        beta,
        addend,
        symbolic=rng.random() < 0.3,
    )


def _array(rng, shape, dtype):
    order = rng.choice(["C", "C", "F", tuple(rng.sample(range(len(shape)), len(shape)))])
    steps = tuple(rng.choice([1, 1, 1, 1, 2, -1, -3]) for _ in shape) if rng.random() < 0.35 else None
    return Array(shape, dtype, order, steps or None)


def row_major(text, sizes, dtype="float64", **options):
    *terms, output = text.replace("->", ",").split(",")

    def tensor(name, labels):
        shape = tuple(sizes[label] for label in labels)
        return Tensor(name, np.dtype(dtype), labels, shape, dense_strides(shape))

    return Contraction(tuple(tensor(f"x{i}", t) for i, t in enumerate(terms)), tensor("out", output), **options)
