"""The environment of our CPU kernels."""

from __future__ import annotations

from pathlib import Path

from libnodes.extend import HostBlasEnvironment


class native(HostBlasEnvironment):
    headers = [str(path) for path in sorted(Path(__file__).parent.glob("*.h"))]
