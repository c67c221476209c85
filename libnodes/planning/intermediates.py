"""The layout of a network's intermediate, for a machine that takes any: one that no stage has to transpose."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .extents import Extent, estimate
from .steps import Strided, volume


def order_of(labels: str, inputs: Sequence[Strided], partners: Sequence[Strided], extents: Mapping[str, Extent]) -> str:
    """From the slowest label to the fastest. `partners` are the tensors of the next stage that are laid out already."""
    for partner in partners:
        if set(labels) <= set(partner.strides):
            return "".join(label for label in partner.labels if label in labels)
    large, *others = sorted(inputs, key=lambda tensor: -estimate(volume(tensor.strides, extents)))
    own = [label for label in large.labels if label in labels]
    added = [label for other in others for label in other.labels if label in labels and label not in own]
    if all(label in labels for tensor in inputs for label in tensor.labels):
        return "".join(added + own)
    batch = [label for label in own if any(label in other.strides for other in others)]
    own = [label for label in own if label not in batch]
    # The larger operand is read as it lies: in vectors if its fastest label is kept, else along the sum.
    return "".join(batch + (added + own if large.labels[-1:] in own else own + added))
