"""For an environment: the compiled libraries that the expansions in a graph have declared with `Site.declare`."""

from ..sdfg.needs import CONTRACTION, EPILOGUE, HOST, PLAIN_LOOPS, RAISES, declared

__all__ = ["CONTRACTION", "EPILOGUE", "HOST", "PLAIN_LOOPS", "RAISES", "declared"]
