"""For an environment: the compiled libraries that the expansions in a graph have declared with `Site.declare`."""

from ..sdfg.needs import CONTRACTION, EPILOGUE, PLAIN_LOOPS, declared

__all__ = ["CONTRACTION", "EPILOGUE", "PLAIN_LOOPS", "declared"]
