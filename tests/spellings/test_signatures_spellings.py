"""Users' arguments are bound to a spelling's parameters, so those must have NumPy's names and places."""

import inspect

import numpy as np
import pytest

from libnodes.spellings import table

_BY_PLACE = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_BY_NAME = (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def mismatches(original, spelling):
    try:
        theirs = list(inspect.signature(original).parameters.values())
    except ValueError:
        return []
    ours = list(inspect.signature(spelling).parameters.values())[1:]
    pairs = zip((x for x in theirs if x.kind in _BY_PLACE), (x for x in ours if x.kind in _BY_PLACE))
    renamed = [x.name for x, own in pairs if x.kind in _BY_NAME and (own.name != x.name or own.kind not in _BY_NAME)]
    if any(x.kind is inspect.Parameter.VAR_KEYWORD for x in theirs):
        return renamed
    names = {x.name for x in theirs}
    return renamed + [x.name for x in ours if x.kind is inspect.Parameter.KEYWORD_ONLY and x.name not in names]


@pytest.mark.parametrize("kind", ["functions", "methods"])
def test_parameters_are_named_as_in_numpy(kind):
    methods = {getattr(np.ndarray, name): x for name, x in table.METHODS.items() if hasattr(np.ndarray, name)}
    functions = {x: y for x, y in table.FUNCTIONS.items() if getattr(x, "__module__", "").startswith("numpy")}
    spellings = methods if kind == "methods" else functions
    found = {x.__name__: mismatches(x, spelling) for x, spelling in spellings.items()}
    found.pop("arange", None)  # It takes `start`, which its signature leaves out.
    assert len(found) > 30
    assert {name: wrong for name, wrong in found.items() if wrong} == {}
