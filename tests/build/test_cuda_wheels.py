"""Without a toolkit, nvcc is taken from its wheel."""

import os
import shutil
from pathlib import Path

import pytest

from libnodes.build import cuda_wheels, toolchain


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """The files of nvcc's wheel, on a machine that has no other nvcc."""
    site = tmp_path / "site"
    for name in ("bin/nvcc", "lib/libcudart.so.13", "include/cuda.h", "nvvm/bin/cicc"):
        (path := site / "nvidia" / "cu13" / name).parent.mkdir(parents=True)
        path.write_text(name)
        path.chmod(0o755)
    (site / "nvidia_cuda_nvcc-13.0.dist-info").mkdir()
    (site / "nvidia_cuda_nvcc-13.0.dist-info" / "METADATA").write_text("Name: nvidia-cuda-nvcc\nVersion: 13.0\n")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("LIBNODES_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    cuda_wheels._root.cache_clear()
    yield site / "nvidia" / "cu13"
    cuda_wheels._root.cache_clear()


def test_the_wheel_is_laid_out_as_a_toolkit_on_the_path(wheel):
    tools = Path(toolchain.nvcc()).parent
    names = ("nvcc", "../lib64/libcudart.so", "../include/cuda.h")
    assert (tools / "../lib/libcudart.so").exists()
    assert [(tools / name).read_text() for name in names] == ["bin/nvcc", "lib/libcudart.so.13", "include/cuda.h"]
    with toolchain.tools_on_path():
        assert os.environ["PATH"].split(os.pathsep)[-1] == str(tools)


def test_it_is_found_where_the_cache_cannot_be_written(wheel, tmp_path):
    (tmp_path / "cache").touch()
    assert toolchain.nvcc() == str(wheel / "bin" / "nvcc")
