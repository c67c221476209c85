"""What libnodes raises or warns of, beyond NumPy's own kinds of exception."""


class FallbackWarning(UserWarning):
    """The implementation that was asked for cannot run a node, so another one does."""


class RebuildWarning(UserWarning):
    """A `jit` function is compiled again and again. The message names the cause."""


class FallbackError(RuntimeError):
    """As FallbackWarning, under `strict=True`."""


class MissingLibraryError(RuntimeError):
    """An implementation needs something that this machine lacks. The message says how to get it."""
