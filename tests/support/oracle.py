"""The oracle of all tests. It checks that a value, or a function's behaviour, is what Python and NumPy give."""

import copy
import itertools
import types
import warnings

import numpy as np

#: How far a float may be from NumPy's, relative to the largest finite value of its array, by the type's name.
#: Sums may be ordered differently, so these are some hundreds of units in the last place, and a few for half types.
TOLERANCES = {"bfloat16": 2e-2, "float16": 4e-3, "float32": 2e-5, "float64": 1e-12, "float128": 1e-12}
_ATOMS = (type(None), str, bytes, range, type(Ellipsis), type, np.dtype, set, frozenset)
_CODE = (types.FunctionType, types.BuiltinFunctionType, types.ModuleType, np.ufunc)


def assert_same(got, expected, tolerance=None, path="the value"):
    """Fail unless `got` has the structure, the classes, the shapes, the types and the values of `expected`."""
    if _is_sparse(expected):
        assert _is_sparse(got), f"{path} is {_shown(got)}, not a sparse matrix"
        _assert_same_numbers(_on_host(got.toarray()), _on_host(expected.toarray()), tolerance, path)
    elif _is_on_gpu(got) or _is_on_gpu(expected):
        kinds = (np.ndarray, np.generic)
        are_arrays = isinstance(_on_host(got), kinds) and isinstance(_on_host(expected), kinds)
        assert are_arrays, f"{path} is {_shown(got)}, not {_shown(expected)}"
        _assert_same_numbers(np.asarray(_on_host(got)), np.asarray(_on_host(expected)), tolerance, path)
    elif isinstance(expected, np.generic):
        assert isinstance(got, np.generic), f"{path} is {_shown(got)}, not {_shown(expected)}"
        _assert_same_numbers(np.asarray(got), np.asarray(expected), tolerance, path)
    elif type(got) is not type(expected):
        raise AssertionError(f"{path} is {_shown(got)}, not {_shown(expected)}")
    elif isinstance(expected, np.ndarray | float | complex):
        _assert_same_numbers(np.asarray(got), np.asarray(expected), tolerance, path)
    elif (parts := _parts(expected)) is None:
        assert got == expected, f"{path} is {got!r}, not {expected!r}"
    else:
        found = _parts(got)
        assert list(found) == list(parts), f"{path} has the parts {list(found)}, not {list(parts)}"
        for name, part in parts.items():
            assert_same(found[name], part, tolerance, path + name)


def agree(function, *calls, xp=np, run=None, tolerance=None):
    """Fail unless `run(function, *args)` does what `function(*args)` does, for each tuple `args` of `calls`.

    By default `run` calls one `libnodes.jit(function)`. With `xp=cupy` it is given its arrays on the GPU.
    """
    assert calls, "agree needs at least one tuple of arguments"
    run = run or _under_jit(function)
    for args in calls:
        assert type(args) is tuple, "each call is a tuple of arguments"
        theirs, ours = copied(args), copied(args, xp)
        expected = _outcome(function, theirs)
        got = _outcome(lambda *given: run(function, *given), ours)
        assert_same_outcome(got, ours, expected, theirs, tolerance)


def assert_same_outcome(got, ours, expected, theirs, tolerance=None):
    """Compare two runs by their results or exceptions, and by their arguments `ours` and `theirs` afterwards.

    An exception that Python does not raise is raised as it is, so that a refusal can be told from a wrong result.
    """
    if isinstance(got, Exception) and not isinstance(expected, Exception):
        raise got
    if isinstance(expected, Exception):
        assert isinstance(got, Exception), f"nothing was raised, but Python raises {expected!r}"
        if not isinstance(got, _public_class(expected)):
            raise got from AssertionError(f"Python raises {expected!r}")
        got = expected = None
    assert_same(got, expected, tolerance, "the result")
    assert_same(ours, theirs, tolerance, "the arguments")
    found, wanted = _sharing({"result": got, "arguments": ours}), _sharing({"result": expected, "arguments": theirs})
    comparable = found.keys() & wanted.keys()
    for pair in sorted(comparable):
        assert found[pair] == wanted[pair], f"{pair[0]} and {pair[1]} are {found[pair]}, not {wanted[pair]}"


def copied(value, xp=np):
    """A deep copy with its arrays in `xp`, which keeps their strides, their overlap and which of them are the same."""
    memo = {}
    arrays = {id(part): part for _, part in _walk(value) if isinstance(part, np.ndarray)}
    for group in _overlapping(arrays.values()):
        memo.update(zip(map(id, group), _copies(group, xp)))
    if xp is not np:
        import cupyx.scipy.sparse

        matrices = [part for _, part in _walk(value) if _is_sparse(part)]
        memo.update({id(matrix): cupyx.scipy.sparse.csr_matrix(matrix) for matrix in matrices})
    return copy.deepcopy(value, memo)


def _under_jit(function):
    import libnodes

    compiled = libnodes.jit(function)
    return lambda _, *args: compiled(*args)


def _outcome(function, args):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return function(*args)
        except Exception as error:
            return error


def _public_class(error):
    """NumPy raises private subclasses of TypeError, which nobody can name in an `except`."""
    return next(kind for kind in type(error).__mro__ if not kind.__module__.startswith("numpy._"))


def _assert_same_numbers(got, expected, tolerance, path):
    is_alike = (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert is_alike, f"{path} is {got.dtype}{list(got.shape)}, not {expected.dtype}{list(expected.shape)}"
    name = expected.real.dtype.name
    if name in TOLERANCES:
        wrong = _far_apart(got, expected, TOLERANCES[name] if tolerance is None else tolerance)
    else:
        wrong = np.asarray(got != expected)
    if wrong.any():
        first = tuple(map(int, np.argwhere(wrong)[0]))
        where = f"{path}{list(first)}" if first else path
        raise AssertionError(f"{where} is {got[first]}, not {expected[first]} ({wrong.sum()} of {wrong.size} differ)")


def _far_apart(got, expected, tolerance):
    with np.errstate(all="ignore"):
        got, expected = (np.stack([a.real, a.imag]).astype(np.longdouble) for a in (got, expected))
        is_finite = np.isfinite(expected)
        is_near = np.abs(got - expected) <= tolerance * np.abs(expected[is_finite]).max(initial=0)
        is_equal = (got == expected) | (np.isnan(got) & np.isnan(expected))
    return np.asarray(~np.where(is_finite, is_near, is_equal).all(axis=0))


def _parts(value):
    """What a container or a plain object holds, by the text that selects it. It is None for any other value."""
    if isinstance(value, dict):
        return {f"[{key!r}]": part for key, part in value.items()}
    if isinstance(value, tuple | list):
        return {f"[{index}]": part for index, part in enumerate(value)}
    if isinstance(value, slice):
        return {".start": value.start, ".stop": value.stop, ".step": value.step}
    if isinstance(value, _ATOMS + _CODE + (int, np.ndarray)) or _is_on_gpu(value) or _is_sparse(value):
        return None
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()) if name[:2] != "__"]
    if not slots and not hasattr(value, "__dict__"):
        return None
    names = sorted({*getattr(value, "__dict__", ()), *(name for name in slots if hasattr(value, name))})
    return {f".{name}": getattr(value, name) for name in names}


def _walk(value, path="", enclosing=()):
    yield path, value
    if id(value) not in enclosing:
        for name, part in (_parts(value) or {}).items():
            yield from _walk(part, path + name, (*enclosing, id(value)))


def _sharing(value):
    """Whether each pair of arrays shares memory, and whether each pair of mutable containers is one object."""
    parts = list(_walk(value))[1:]
    arrays = [(path, part) for path, part in parts if isinstance(part, np.ndarray) or _is_on_gpu(part)]
    containers = [(path, part) for path, part in parts if _parts(part) is not None]
    containers = [(path, part) for path, part in containers if not isinstance(part, tuple | slice)]
    found = {}
    for (first, a), (second, b) in itertools.combinations(arrays, 2):
        found[first, second] = "in shared memory" if _share_memory(a, b) else "apart"
    for (first, a), (second, b) in itertools.combinations(containers, 2):
        found[first, second] = "one object" if a is b else "two objects"
    return found


def _share_memory(a, b):
    if _is_on_gpu(a) != _is_on_gpu(b) or not (a.size and b.size):
        return False
    return np.shares_memory(_addresses(a), _addresses(b))


def _addresses(array):
    """A NumPy array at the addresses of `array`. It must not be read, because they may be on the GPU."""
    if not _is_on_gpu(array):
        return array
    interface = {"data": (array.data.ptr, True), "shape": array.shape, "strides": array.strides}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface | {"typestr": f"|V{array.itemsize}"}))


def _overlapping(arrays):
    """The arrays in groups, so that no two groups lie in the same range of addresses."""
    groups, end = [], 0
    for array in sorted(arrays, key=np.lib.array_utils.byte_bounds):
        low, high = np.lib.array_utils.byte_bounds(array)
        if not groups or low >= end:
            groups.append([])
        groups[-1].append(array)
        end = max(end, high)
    return groups


def _copies(group, xp):
    bounds = [np.lib.array_utils.byte_bounds(array) for array in group]
    start = bounds[0][0] // 16 * 16
    block = np.zeros(max(high for _, high in bounds) - start + 16, np.uint8)
    offsets = [array.ctypes.data - start for array in group]
    views = [np.ndarray(a.shape, a.dtype, block, offset, a.strides) for a, offset in zip(group, offsets)]
    for view, array in zip(views, group):
        view[...] = array
        view.flags.writeable = array.flags.writeable
    if xp is np:
        return views
    memory = xp.asarray(block).data
    return [xp.ndarray(a.shape, a.dtype, memory + offset, a.strides) for a, offset in zip(group, offsets)]


def _is_on_gpu(value):
    return type(value).__module__.partition(".")[0] == "cupy" and hasattr(value, "get")


def _is_sparse(value):
    return hasattr(value, "toarray") and hasattr(value, "nnz")


def _on_host(value):
    return value.get() if _is_on_gpu(value) else value


def _shown(value):
    return f"{value!r:.80} of class {type(value).__name__}"
