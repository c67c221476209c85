"""Which implementation runs a node: defaults, pins, fallbacks, and programs that never asked for libnodes."""

import asyncio
import concurrent.futures
import os
import subprocess
import sys
import textwrap
import threading

import dace
import numpy as np
import pytest
from support.arrays import random
from support.graphs import only_node, product_program

from libnodes import FallbackError, FallbackWarning, MissingLibraryError, available, blas, change_default, explain
from libnodes import used_environments as used
from libnodes.nodes.node import nodes_of
from libnodes.testing import assert_used_environment


def made_under(name, dtype=dace.float64, **options):
    with change_default(blas, name, **options):
        return product_program(dtype).to_sdfg()


def test_a_block_nests_and_restores_after_an_exception():
    with change_default(blas, "pure"):
        with pytest.raises(ZeroDivisionError), change_default(blas, "openblas"):
            assert blas.default_implementation == "OpenBLAS"
            raise ZeroDivisionError
        assert blas.default_implementation == "pure"
    assert blas.default_implementation is None


def test_as_a_decorator():
    @change_default(blas, "CUBLAS")
    def read():
        return blas.default_implementation

    assert [read(), blas.default_implementation, read()] == ["cuBLAS", None, "cuBLAS"]


def test_as_the_decorator_of_a_coroutine():
    @change_default(blas, "pure")
    async def read():
        await asyncio.sleep(0)
        return blas.default_implementation

    assert asyncio.run(read()) == "pure"


@pytest.mark.parametrize("name", ["ATLAS", "", None])
def test_an_unknown_name_is_refused_with_the_known_ones(name):
    with pytest.raises(ValueError, match=r"MKL, OpenBLAS, .*cuBLAS, native, pure"), change_default(blas, name):
        pytest.fail("the block ran")


def test_a_library_of_dace_is_refused():
    import dace.libraries.blas

    with pytest.raises(TypeError, match=r"libnodes\.blas"), change_default(dace.libraries.blas, "pure"):
        pytest.fail("the block ran")


def test_a_block_is_local_to_its_thread():
    barrier = threading.Barrier(3, timeout=60)

    def parse(name):
        with change_default(blas, name):
            barrier.wait()
            barrier.wait()
            return used(product_program().to_sdfg())

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        results = [pool.submit(parse, name) for name in ("pure", "OpenBLAS")]
        barrier.wait()
        ours = nodes_of(product_program().to_sdfg())
        barrier.wait()
    assert ([result.result() for result in results], ours) == ([set(), {"OpenBLAS"}], [])


def test_a_block_is_local_to_its_task():
    async def read(name):
        with change_default(blas, name):
            await asyncio.sleep(0)
            return blas.default_implementation

    async def both():
        return await asyncio.gather(read("pure"), read("MKL"))

    assert asyncio.run(both()) == ["pure", "MKL"]


def test_an_assignment_holds_for_the_process_but_not_beyond_a_block():
    blas.default_implementation = "OpenBLAS"
    try:
        with change_default(blas, "pure"):
            blas.default_implementation = "anything"
            with pytest.raises(ValueError, match="no implementation 'anything'"):
                product_program().to_sdfg().expand_library_nodes()
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            assert pool.submit(lambda: used(product_program().to_sdfg())).result() == {"OpenBLAS"}
    finally:
        blas.default_implementation = None


def test_the_change_default_of_dace_works_too():
    with dace.library.change_default(blas, "OpenBLAS"):
        assert used(product_program().to_sdfg()) == {"OpenBLAS"}


def test_precedence(mkl):
    sdfg = made_under("MKL")
    assert used(sdfg) == {"IntelMKL"}
    with change_default(blas, "OpenBLAS"):
        assert used(sdfg) == {"OpenBLAS"}
        only_node(sdfg).implementation = "pure"
        assert used(sdfg) == set()
    only_node(sdfg).implementation = only_node(sdfg).made_under = None
    assert explain(sdfg)[0].reason.startswith("auto")


def test_the_ways_of_dace_to_pin(monkeypatch):
    sdfg = made_under("OpenBLAS")
    only_node(sdfg).implementation = "specialize"
    assert used(sdfg) == {"OpenBLAS"}
    monkeypatch.setattr(blas.MatMul, "default_implementation", "pure")
    assert used(sdfg) == set()


def test_one_program_under_two_defaults_runs_each():
    program, a, b, ran = product_program(), random(3, 4), random(4, 5), []

    def record(compiled, arguments):
        ran.append(used(compiled.sdfg))

    with dace.hooks.on_compiled_sdfg_call(before=record):
        for name in ("OpenBLAS", "pure", "OpenBLAS"):
            with change_default(blas, name):
                np.testing.assert_allclose(program(a, b), a @ b)
    assert ran == [{"OpenBLAS"}, set(), {"OpenBLAS"}]
    assert not nodes_of(program.to_sdfg())


def test_other_programs_are_as_if_libnodes_had_never_been_imported(tmp_path):
    script = """
        import dace, numpy as np
        {}
        @dace.program
        def f(a: dace.float64[3, 4], b: dace.float64[5, 4]):
            return np.einsum("ij,kj->ik", a[::2], b) + (a @ b.T)[:2]
        print(*(code.clean_code for code in f.to_sdfg().generate_code()))
    """
    outputs = []
    for line in ("pass", "import libnodes; libnodes.available(libnodes.blas)"):
        (tmp_path / "script.py").write_text(textwrap.dedent(script.format(line)))
        environment = {**os.environ, "PYTHONHASHSEED": "0"}
        outputs.append(subprocess.check_output([sys.executable, "script.py"], text=True, env=environment))
    assert outputs[0] == outputs[1] and "__program_f" in outputs[0]


def test_a_type_that_the_library_lacks_falls_back_with_one_warning():
    a = np.arange(12).reshape(3, 4).copy()
    with change_default(blas, "OpenBLAS"), pytest.warns(FallbackWarning) as caught:
        np.testing.assert_array_equal(product_program(dace.int64)(a, a.T.copy()), a @ a.T)
    (message,) = [str(warning.message) for warning in caught if warning.category is FallbackWarning]
    assert all(part in message for part in ("graphs.py", "MatMul", "OpenBLAS", "int64", "native"))


def test_strict_makes_the_fallback_an_error_even_after_the_block():
    with pytest.raises(FallbackError, match="int64"):
        made_under("OpenBLAS", dace.int64, strict=True).expand_library_nodes()


@pytest.mark.parametrize("name", ["MKL", "OpenBLAS"])
def test_a_host_library_refuses_gpu_memory(name):
    sdfg = made_under(name)
    sdfg.apply_gpu_transformations()
    with pytest.raises(ValueError, match="cannot access"):
        sdfg.expand_library_nodes()


def test_a_missing_library_is_an_error_with_the_command(monkeypatch):
    monkeypatch.setattr(blas.environments.IntelMKL, "find", lambda: None)
    assert "MKL" not in available(blas)
    with pytest.raises(MissingLibraryError, match="pip install mkl"):
        made_under("MKL").expand_library_nodes()


def test_auto_runs_with_no_blas_at_all(monkeypatch):
    for environment in vars(blas.environments).values():
        monkeypatch.setattr(environment, "find", lambda: None)
        monkeypatch.setattr(environment, "is_installed", lambda: False)  # Our GPU kernels ask only for a compiler.
    a, b = random(3, 4), random(4, 5)
    assert available(blas) == ["pure"]
    with change_default(blas, "auto"):
        np.testing.assert_allclose(product_program()(a, b), a @ b)


def test_mkl_is_found_below_mklroot(tmp_path, monkeypatch):
    library = tmp_path / "one api" / "lib" / "intel64" / "libmkl_rt.so.2"
    library.parent.mkdir(parents=True)
    library.touch()
    monkeypatch.setenv("MKLROOT", str(tmp_path / "one api"))
    assert blas.environments.IntelMKL.find().path == str(library)
    with change_default(blas, "MKL"), pytest.raises(RuntimeError, match=r"cannot load the BLAS library.*one api"):
        product_program()(random(3, 4), random(4, 5))


def test_two_libraries_in_one_program_share_one_openmp_runtime(mkl, tmp_path):
    script = """
        import dace, numpy as np, threadpoolctl
        from libnodes import blas, change_default
        from libnodes.nodes.node import nodes_of
        @dace.program
        def f(a: dace.float64[300, 300]):
            return a @ a @ a
        with change_default(blas, "auto"):
            sdfg = f.to_sdfg()
        for (node, _), name in zip(nodes_of(sdfg), ["MKL", "OpenBLAS"]):
            node.implementation = name
        a = np.random.rand(300, 300)
        compiled = sdfg.compile()
        assert np.allclose(compiled(a), a @ a @ a)
        print(sorted(pool["prefix"] for pool in threadpoolctl.threadpool_info()))
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    output = subprocess.check_output([sys.executable, "script.py"], text=True)
    assert output.strip() == "['libgomp', 'libmkl_rt', 'libscipy_openblas']"


def test_assert_used_environment_can_fail():
    with_library, without = made_under("OpenBLAS"), made_under("pure")
    assert_used_environment(with_library, "openblas")
    assert_used_environment(without, "pure")
    for sdfg, name in ((with_library, "pure"), (with_library, "MKL"), (without, "OpenBLAS")):
        with pytest.raises(AssertionError, match=name):
            assert_used_environment(sdfg, name)
