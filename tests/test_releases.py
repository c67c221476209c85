"""What a release has promised: its public names, and the graphs that it saved."""

import enum
import importlib
import inspect

import dace
import numpy as np
from support.places import STORED

from libnodes import explain
from libnodes.sdfg import needs

MODULES = [
    "",
    ".attention",
    ".bench",
    ".blas",
    ".distributed",
    ".elementwise",
    ".extend",
    ".fft",
    ".folding",
    ".fusion",
    ".linalg",
    ".primitives",
    ".sparse",
    ".testing",
]


def described(name, value):
    if not callable(value) or (inspect.isclass(value) and issubclass(value, BaseException | enum.Enum)):
        return name
    function = value.__init__ if inspect.isclass(value) else value
    while getattr(function, "__name__", "") == "initialize_properties":  # DaCe's wrapper hides the constructor.
        function = inspect.getclosurevars(function).nonlocals["init"]
    signature = inspect.signature(function)
    parameters = [
        p.replace(annotation=p.empty, default=p.default if isinstance(p.default, int | str | None | type) else ...)
        for p in signature.parameters.values()
    ]
    return f"{name}{inspect.Signature(parameters)}".replace("Ellipsis", "...")


def public_values():
    for module in (importlib.import_module(f"libnodes{suffix}") for suffix in MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{module.__name__}.{name}", value
            has_methods = inspect.isclass(value) and module.__name__.endswith(("bench", "distributed", "extend"))
            for member, method in vars(value).items() if has_methods else ():
                if not member.startswith("_") and inspect.isfunction(method):
                    yield f"{module.__name__}.{name}.{member}", method


def public_names():
    return [described(name, value) for name, value in public_values()]


def test_each_public_name_has_a_docstring_of_its_own():
    ours = [(name, x) for name, x in public_values() if callable(x) and x.__module__.startswith("libnodes")]
    # A dataclass without a docstring gets its signature as one.
    assert [name for name, x in ours if not x.__doc__ or x.__doc__.startswith(f"{x.__name__}(")] == []


def test_the_public_names_and_signatures_are_those_listed():
    """A line may be added, or gain an optional parameter at its end. Any other change breaks a user's program."""
    assert sorted(public_names()) == (STORED / "public_names.txt").read_text().splitlines()


def test_a_saved_graph_of_each_node_of_primitives_and_linalg_runs():
    sdfg = dace.SDFG.from_file(STORED / "primitives_and_linalg_1.sdfgz")
    kinds = {"Scan", "Reduce", "Select", "Sort", "Permute", "Solve", "Inv", "Cholesky"}
    assert {row.node for row in explain(sdfg)} >= kinds
    a, out = np.random.default_rng(0).random((5, 5)), np.zeros((7, 5, 5))
    definite = a @ a.T + np.eye(5)
    sdfg(a=a, definite=definite, out=out, N=5)
    solved = np.linalg.solve(definite, a), np.linalg.inv(definite), np.linalg.cholesky(definite)
    rest = np.cumsum(a[::-1], 1), np.sort(a, 0), a.T, np.full((5, 5), a[a > 0.5].max())
    np.testing.assert_allclose(out, [*solved, *rest])


def test_a_graph_that_was_saved_after_its_expansion_runs():
    sdfg = dace.SDFG.from_file(STORED / "expanded_native_1.sdfgz")
    a, out = np.random.default_rng(0).random((90, 90)), np.zeros((4, 90, 90))
    sdfg(a=a, out=out)
    np.testing.assert_allclose(out, [a @ a, a.cumsum(1), np.linalg.inv(a), a.T], atol=1e-9)


def test_a_graph_that_was_saved_after_its_expansion_for_a_gpu_names_its_libraries():
    sdfg = dace.SDFG.from_file(STORED / "expanded_cuda_1.sdfgz")
    assert needs.declared(sdfg, "CUDA") == ["contract<float64>", "factorise<Task::invert, float64, float64>"]
    assert needs.declared(sdfg, "CUB") == ["scan<Sum<float64>, float64, false>"]
    assert {"permute", "float64"} <= set(needs.declared(sdfg, needs.PLAIN_LOOPS))
