import random

import numpy as np
import pytest

from libnodes.planning import subscripts
from libnodes.planning.contraction import Sizes


@pytest.mark.parametrize(
    ("text", "ranks", "spelt_out"),
    [
        ("ik,kj", [2, 2], "ik,kj->ij"),
        (" b A , A c ", [2, 2], "bA,Ac->bc"),
        ("aB", [2], "aB->Ba"),
        ("ii", [2], "ii->"),
        (",i", [0, 1], ",i->i"),
        ("...ik,...kj->...ij", [4, 3], "abik,bkj->abij"),
        ("a...,a...", [2, 1], "ab,a->b"),
    ],
)
def test_parse(text, ranks, spelt_out):
    assert str(subscripts.parse(text, ranks)) == spelt_out


def test_random_text_is_read_as_numpy_reads_it():
    rng, accepted = random.Random(0), 0
    pieces = [*"iijjkA", *"iijjkA", "...", "...", ",", ",", "->", " ", ".", "-", "1", '"']
    for _ in range(20000):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 8)))
        terms = text.partition("->")[0].split(",")
        ranks = [sum(map(str.isalpha, term)) + rng.choice([0, 0, 0, 0, 1]) for term in terms]
        arrays = [
            np.arange(1, 1 + np.prod(shape := rng.choices([2, 2, 2, 2, 1, 3], k=r), dtype=int)).reshape(shape)
            for r in ranks
        ]
        try:
            expected = np.einsum(text, *arrays)
        except ValueError:
            with pytest.raises(ValueError):
                Sizes(subscripts.parse(text, ranks), [array.shape for array in arrays])
            continue
        parsed = subscripts.parse(text, ranks)
        assert Sizes(parsed, [array.shape for array in arrays]).shape == expected.shape, text
        np.testing.assert_array_equal(np.einsum(str(parsed), *arrays), expected, err_msg=text)
        accepted += 1
    assert accepted > 2000
