"""What a tasklet's code needs, such as a compiled library or the host, kept on the tasklet as data.

An expansion declares each need on its site as it writes the call. When the program's code is generated, an environment
asks which needs the graph has, and builds just those. A need is a kind and a name, such as `(CONTRACTION, "float64")`.
A backend may use kinds of its own.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import dace

Need = tuple[str, str]

#: Plain loops over strided tensors. The name is "permute", or the type that the loops compute in.
PLAIN_LOOPS = "plain loops"
#: An engine's `contract`. The name is the type that it computes in.
CONTRACTION = "contraction"
#: A bias and an activation that follow a product. The name is the type of the output.
EPILOGUE = "epilogue"
#: An instance of a function template that the host's programs share. The name is its C++ declaration.
SHARED_KERNEL = "shared kernel"
#: The code cannot move into a GPU kernel. The name says why.
HOST = "host"

RAISES: Need = HOST, "exception"
CALLS_PYTHON: Need = HOST, "Python"
#: The code synchronises the threads of a GPU's block, which share their arrays.
BARRIER: Need = "thread block", "barrier"

# The needs are keys of `tasklet.location`, which DaCe copies, saves and hashes. Its values must be numbers.
_KEY = "libnodes_needs"


def declare(tasklet: dace.nodes.Tasklet, needs: Iterable[Need]) -> None:
    """Record all that a tasklet needs. The bare key marks the list as complete, even if it is empty."""
    keys = [_KEY, *(f"{_KEY}:{kind}:{name}" for kind, name in sorted(needs))]
    tasklet.location = tasklet.location | dict.fromkeys(keys, "1")


def declared(sdfg: dace.SDFG, kind: str, environment: Any = None) -> list[str]:
    """The sorted names of a graph's needs of one kind. With `environment`, only the tasklets that use it count."""
    tasklets = [node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, dace.nodes.Tasklet)]
    if environment is not None:
        tasklets = [tasklet for tasklet in tasklets if environment.full_class_path() in tasklet.environments]
    return sorted({name for tasklet in tasklets for found, name in of(tasklet) if found == kind})


def is_needed(sdfg: dace.SDFG, need: Need) -> bool:
    """Whether any tasklet of a graph has a need."""
    return need[1] in declared(sdfg, need[0])


def of(tasklet: dace.nodes.Tasklet) -> list[Need]:
    """All that a tasklet needs."""
    if _KEY not in tasklet.location:
        return _saved_by_release_0_1(tasklet.code.as_string) if tasklet.language is dace.Language.CPP else []
    keys = (key.removeprefix(f"{_KEY}:") for key in tasklet.location if key.startswith(f"{_KEY}:"))
    return [(kind, name) for kind, _, name in (key.partition(":") for key in keys)]


def _saved_by_release_0_1(code: str) -> list[Need]:
    """Read the needs of a graph that release 0.1 saved after its expansion. Only the code of such a graph has them."""
    needs = re.findall(r'libnodes_routines_(\w+)\)->run\("([^"]+)"', code)
    needs += [(CONTRACTION, name) for name in re.findall(r'\.contract\("(\w+)"', code)]
    needs += [RAISES] * ("libnodes::fail" in code)
    if "__ln_engine" in code:  # That release had all plain loops in one library.
        needs += [(PLAIN_LOOPS, name) for name in ("permute", "float32", "float64", "complex64", "complex128", "int64")]
    return needs + [(EPILOGUE, name) for name in re.findall(r"libnodes::Epilogue<(.*?)>", code)]
