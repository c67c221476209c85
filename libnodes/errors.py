"""The exceptions and warnings that libnodes adds to NumPy's."""


class FallbackWarning(UserWarning):
    """The implementation that was asked for cannot run a node, so another one does."""


class RebuildWarning(UserWarning):
    """A `jit` function is compiled again and again. The message names the cause."""


class FallbackError(RuntimeError):
    """The implementation that was asked for cannot run a node, and `strict=True` forbids a fallback."""


class MissingLibraryError(RuntimeError):
    """An implementation needs something that this machine lacks. The message says how to get it."""
