"""Orders the axes of a network's intermediate so that no stage must transpose it, for engines that take any layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .extents import Extent, estimate
from .steps import Strided, volume


def order_of(labels: str, inputs: Sequence[Strided], partners: Sequence[Strided], extents: Mapping[str, Extent]) -> str:
    """Order `labels` from slowest to fastest. `partners` are the next stage's tensors whose layout is already fixed."""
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
    # Follow the larger operand's order in memory. If its fastest label is not summed, that label stays the fastest.
    return "".join(batch + (added + own if large.labels[-1:] in own else own + added))
