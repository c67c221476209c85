"""The nodes of `fft`. Each reads its edges as one Transform."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from dace.properties import ListProperty, Property
from dace.symbolic import int_floor
from numpy.lib.array_utils import normalize_axis_tuple

from ..planning.contraction import Shape
from ..planning.dtypes import BLAS_TYPES
from ..planning.extents import Extent, Requirement, at_least, estimate, is_fixed
from ..planning.subscripts import labels
from ..planning.transform import MOST_AXES, NORMS, Kind, Transform, reference
from ..registry.library import Library
from ..sdfg.operand import Operand
from ..sdfg.site import Site
from .primitive import Primitive, Reader, is_in_place, strided

FOURIER = Library("libnodes.fft")


class Fourier(Primitive):
    """The base of the transforms over one to three different axes of `_a`. Any other axes are a batch."""

    library = FOURIER
    kind: ClassVar[Kind]
    #: NumPy's letters for the kinds of type that `_a` may have, and for the kind of `_c`.
    takes: ClassVar[str] = "fc"
    gives: ClassVar[str] = "c"

    axes = ListProperty(element_type=int, desc="The axes that it transforms")
    norm = Property(dtype=str, default="backward", desc="The direction that is scaled, or 'ortho' for both")

    def __init__(self, name: str, axes: int | Sequence[int] = -1, *, norm: str = "backward", **options: Any) -> None:
        super().__init__(name, **{"inputs": {"_a": None}, "outputs": {"_c": None}, **options})
        self.axes, self.norm = np.atleast_1d(axes).tolist(), norm

    def read(self, reader: Reader) -> Transform:
        if self.norm not in NORMS:
            raise ValueError(f"the norm must be one of {', '.join(NORMS)}, not {self.norm!r}")
        if not 1 <= len(self.axes) <= MOST_AXES:
            raise ValueError(f"the node transforms 1 to {MOST_AXES} axes, not {len(self.axes)}")
        given = reader.operand("_a")
        axes, names = normalize_axis_tuple(self.axes, len(given.shape)), labels(len(given.shape))
        if self.kind == "irfft":  # Only the output tells an odd length from an even one.
            written = reader.operand(
                "_c", _resized(given.shape, axes[-1], _real_length(reader.site, given.shape, axes))
            )
            shape = written.shape
            reader.require_shape("the input _a", given.shape, _halved(shape, axes[-1]))
        else:
            shape = given.shape
            written = reader.output("_c", _halved(shape, axes[-1]) if self.kind == "rfft" else shape)
        for length in (shape[axis] for axis in axes):
            reader.require(Requirement(at_least(length, 1), "a transform cannot have the length {}", (length,)))
        source, output = strided(given), strided(written)
        self._check_types(source.dtype, output.dtype)
        inner = "".join(names[axis] for axis in axes)
        return Transform(dict(zip(names, shape)), inner, source, output, self.kind, self.norm)

    def _check_types(self, source: np.dtype, output: np.dtype) -> None:
        taken = [dtype for dtype in map(np.dtype, BLAS_TYPES) if dtype.kind in self.takes]
        if source not in taken:
            raise TypeError(f"the input _a has the type {source}, but must have one of {', '.join(map(str, taken))}")
        wanted = np.result_type(source, 1j) if self.gives == "c" else np.finfo(source).dtype
        if output != wanted:
            raise TypeError(f"the output _c has the type {output}, but must have {wanted}")

    def overwritten(self, site: Site) -> list[Operand]:
        return [] if is_in_place(site) else super().overwritten(site)

    def operation(self, site: Site) -> str:
        scaling = "" if self.norm == "backward" else f", with the norm {self.norm!r}"
        return f"{self.kind} along {'axis' if len(self.axes) == 1 else 'axes'} {str(self.axes)[1:-1]}{scaling}"

    def flops(self, site: Site) -> Extent:
        """The usual count of 5 n log2(n), and half of that for real data."""
        transform = site.problem.traversal
        levels = (max(1, estimate(transform.points)) - 1).bit_length()
        return transform.count * transform.points * (5 * levels // (2 if self.kind in ("rfft", "irfft") else 1))

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        source, output = (site.problem.operands[connector].view(arrays, symbols) for connector in ("_a", "_c"))
        output[...] = reference(self.kind, source, output.shape, self.axes, self.norm)
        return True


class FFT(Fourier):
    """`_c` is `np.fft.fftn(_a, axes=axes, norm=norm)`.

    Args:
        name: The node's label.
        axes: One to three axes to transform.
        norm: "backward", "ortho" or "forward", as in NumPy.
    """

    kind = "fft"


class IFFT(Fourier):
    """`_c` is `np.fft.ifftn(_a, axes=axes, norm=norm)`.

    Args:
        name: The node's label.
        axes: One to three axes to transform.
        norm: "backward", "ortho" or "forward", as in NumPy.
    """

    kind = "ifft"


class RFFT(Fourier):
    """`_c` is `np.fft.rfftn(_a, axes=axes, norm=norm)`.

    Args:
        name: The node's label.
        axes: One to three axes to transform. Along the last of them, `_c` has `n // 2 + 1` elements.
        norm: "backward", "ortho" or "forward", as in NumPy.
    """

    kind, takes = "rfft", "f"


class IRFFT(Fourier):
    """`_c` is `np.fft.irfftn(_a, s, axes, norm)`, where `s` holds the extents of `_c`.

    Args:
        name: The node's label.
        axes: One to three axes to transform. Along the last of them, `_a` has `n // 2 + 1` elements.
        norm: "backward", "ortho" or "forward", as in NumPy.
    """

    kind, takes, gives = "irfft", "c", "f"


def _resized(shape: Shape, axis: int, extent: Extent) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _halved(shape: Shape, axis: int) -> Shape:
    length = shape[axis]
    return _resized(shape, axis, (length // 2 if is_fixed(length) else int_floor(length, 2)) + 1)


def _real_length(site: Site, spectrum: Shape, axes: Sequence[int]) -> int:
    """A stand-in for the length of the output's real axis: 1 if it is 1, which a memlet may leave out, and else 2."""
    others = sum(extent != 1 for extent in _resized(spectrum, axes[-1], 1))
    return 2 if sum(extent != 1 for extent in site.outputs["_c"].shape) > others else 1
