"""What the expansions of `fft` share: the C++ for a node's Transform, a cache of plans, and copies for libraries."""

from __future__ import annotations

from pathlib import Path

from libnodes.extend import Work, cpp_index
from libnodes.extend.cpp import nest, pointer
from libnodes.extend.problems import Transform

FOLDER = Path(__file__).parent
#: The headers for a library that takes dense arrays.
STAGING = [str(FOLDER / name) for name in ("transform.h", "plans.h", "staging.h")]


def job(transform: Transform) -> str:
    """Return the C++ expression for a libnodes::fourier::Transform."""
    axes = ((transform.extents[x], *(tensor.strides[x] for tensor in transform.tensors)) for x in transform.inner)
    fields = [
        f"libnodes::fourier::Kind::{transform.kind}",
        str(transform.source.dtype.kind == "f").lower(),
        str(transform.power),
        nest(transform.outer_loops()),
        str(len(transform.inner)),
        "{" + ", ".join("{" + ", ".join(map(cpp_index, axis)) + "}" for axis in axes) + "}",
        *map(pointer, transform.tensors),
    ]
    return f"libnodes::fourier::Transform{{{', '.join(fields)}}}"


def described(transform: Transform) -> str:
    """Describe the transform for `explain`."""
    return f"{transform.kind} of {' x '.join(map(str, transform.lengths))} points, batch of {transform.count}"


def staged_work(transform: Transform) -> Work:
    """Return the steps that staging.h takes around a library's transform."""
    before = (
        "copy the source, and make it Hermitian" if transform.kind == "irfft" else "copy a source that is not dense"
    )
    is_scaled = transform.power and transform.kind != "irfft"
    return Work((before, described(transform), *["scale"] * bool(is_scaled), "copy to an output that is not dense"))
