"""A backend that fails to load, or raises when it is asked, stops no other."""

import sys
import warnings
from importlib import metadata
from pathlib import Path

import dace
import pytest
from support.graphs import graph_of

from libnodes import MissingLibraryError, available, blas, change_default, explain, extend
from libnodes.cli import main
from libnodes.registry import discovery


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """Makes modules with these sources the only entry points, not yet loaded."""
    discovery.load_backends()
    monkeypatch.setattr(discovery, "broken", {})
    monkeypatch.syspath_prepend(tmp_path)

    def install(*sources):
        names = [f"{tmp_path.name}_{number}" for number in range(len(sources))]
        for name, source in zip(names, sources):
            Path(f"{name}.py").write_text(source)
        entries = [metadata.EntryPoint(name, name, discovery.GROUP) for name in names]
        monkeypatch.setattr(metadata, "entry_points", lambda group: entries)
        monkeypatch.setattr(discovery, "_started", False)
        return names

    return install


@pytest.mark.parametrize(
    ("source", "stop"),
    [
        ("raise SystemExit('no licence')", UserWarning),
        ("import os\nif not os.path.exists('seen'):\n os.mkdir('seen'); raise KeyboardInterrupt", KeyboardInterrupt),
    ],
    ids=["exits", "interrupted"],
)
def test_loading_goes_on_after_it_was_stopped(plugins, source, stop):
    _, good = plugins(source, "")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(stop):
            discovery.load_backends()
        discovery.load_backends()
    assert good in sys.modules


@pytest.mark.parametrize("method", ["preference", "refusal", "missing", "outbid"])
def test_a_backend_that_raises_when_it_is_asked_stops_no_other(method, monkeypatch, capsys):
    def fail(*_):
        raise AttributeError("it is for another version")

    sdfg = graph_of(blas.MatMul("product"), {"_a": (3, 4), "_b": (4, 5)}, {"_c": (3, 5)}, dace.int32)
    (usual,) = explain(sdfg)
    members = {"name": "theirs", "preference": lambda _: (-1 if method == "outbid" else 99, ""), method: fail}
    theirs = type("Theirs", (extend.Expansion,), members)()
    monkeypatch.setattr(blas, "_expansions", [*blas._expansions, (theirs, ())])
    monkeypatch.setattr(discovery, "broken", {})
    with pytest.warns(UserWarning, match="'theirs' is broken: AttributeError: it is for another version") as caught:
        assert explain(sdfg)[0].implementation == usual.implementation
        assert "pure" in available(blas) and main(["doctor"]) == 0
    assert len(caught) == 1 and "it is for another version" in capsys.readouterr().out


def test_a_broken_backend_that_is_asked_for_is_named(monkeypatch):
    def fail():
        raise OSError("its files are locked")

    monkeypatch.setattr(blas.environments.OpenBLAS, "find", fail)
    sdfg = graph_of(blas.MatMul("product"), {"_a": (3, 4), "_b": (4, 5)}, {"_c": (3, 5)})
    message = "'product': the backend 'OpenBLAS' is broken: OSError: its files are locked"
    with change_default(blas, "OpenBLAS"), pytest.raises(MissingLibraryError, match=message):
        sdfg.expand_library_nodes()
