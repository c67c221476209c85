"""The tests lie as the source does, and all that they share is in tests/support."""

import ast
import tomllib

import pytest
from support.places import ROOT

import libnodes

TESTS = ROOT / "tests"
MODULES = sorted(path.relative_to(TESTS) for path in TESTS.rglob("*.py"))
#: The folders that mirror no package. The fuzzer is a program of its own.
OTHER_FOLDERS = {"support", "stored", "fuzzing"}
#: What a test may import of this tree.
HELPERS = {"support", "fuzzing"}
MOST_LINES = 400


def stray_imports(text):
    """The modules of this tree that a source imports, other than the helpers."""
    names = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.add(node.module)
    ours = {"tests"} | {name for path in MODULES for name in (*path.parent.parts, path.stem)}
    return {name.partition(".")[0] for name in names} & ours - HELPERS


@pytest.mark.parametrize(
    ("text", "stray"),
    [
        ("from conftest import need", {"conftest"}),
        ("def f():\n    import test_layout as other", {"test_layout"}),
        ("from runtime.test_jit import variants", {"runtime"}),
        ("import numpy, support.graphs", set()),
    ],
)
def test_a_stray_import_is_seen(text, stray):
    assert stray_imports(text) == stray


def test_no_file_imports_a_test_or_conftest():
    found = {str(path): stray for path in MODULES if (stray := stray_imports((TESTS / path).read_text()))}
    assert not found, "move what they share to tests/support"


def test_each_folder_of_tests_mirrors_a_package():
    folders = {path.parent for path in MODULES if path.name.startswith("test_")}
    for folder in folders:
        assert not OTHER_FOLDERS & set(folder.parts)
        source = ROOT / folder if folder.parts[:1] == ("expansions",) else ROOT / "libnodes" / folder
        assert (source / "__init__.py").exists(), f"tests/{folder} mirrors no package"


def test_our_backends_import_only_what_a_third_party_can():
    public = {"libnodes", *(f"libnodes.{name}" for name in libnodes.__all__)}
    for path in (ROOT / "expansions").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                for name in (".".join(filter(None, [getattr(node, "module", ""), x.name])) for x in node.names):
                    part = ".".join(name.split(".")[:2])
                    assert not part.startswith("libnodes.") or part in {*public, "libnodes.extend"}, f"{path}: {name}"


def test_there_is_one_conftest_and_no_search_path():
    assert [str(path) for path in MODULES if path.name == "conftest.py"] == ["conftest.py"]
    assert "pythonpath" not in tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["pytest"]["ini_options"]


def test_no_file_is_too_long():
    assert not [str(path) for path in MODULES if len((TESTS / path).read_text().splitlines()) > MOST_LINES]
