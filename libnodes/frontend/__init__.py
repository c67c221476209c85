"""NumPy's spellings in a `dace.program`, as nodes."""

from . import takeover  # noqa: F401 (it installs hooks)
