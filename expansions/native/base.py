"""What the expansions named `native` share."""

from __future__ import annotations

from libnodes.extend import Expansion

from .environment import native


class Native(Expansion):
    name = "native"
    environments = [native]

    def preference(self) -> tuple[float, str]:
        return 5, "our own kernels use SIMD and all cores"
