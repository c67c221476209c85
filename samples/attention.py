"""Causal attention, compiled as it is written."""

import numpy as np

from libnodes import explain, jit


@jit
def attention(queries, keys, values):
    scores = queries @ keys.mT / np.sqrt(np.float32(queries.shape[-1]))
    visible = np.tril(np.ones((queries.shape[-2], keys.shape[-2]), dtype=np.bool_))
    masked = np.where(visible, scores, -np.inf)
    raised = np.exp(masked - masked.max(axis=-1, keepdims=True))
    return raised / raised.sum(axis=-1, keepdims=True) @ values


if __name__ == "__main__":
    arrays = np.random.default_rng(0).standard_normal((3, 4, 8, 128, 32), np.float32)
    np.testing.assert_allclose(attention(*arrays), attention.f(*arrays), atol=1e-5)
    print(explain(attention, *arrays))
