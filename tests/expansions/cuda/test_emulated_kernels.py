"""The GPU's products, scans, reductions and selections without a GPU: their source runs under the emulator."""

import subprocess

import numpy as np
import pytest
from libnodes_expansions.cub import CUB
from libnodes_expansions.cuda import CUDA
from support.arrays import whole_numbers
from support.emulator import QUIET, Emulator, build
from support.traversals import ROUTINES, Checker, check_reductions, check_scans, check_scans_in_order, check_selections

from libnodes.planning.dtypes import BFLOAT16


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    names = [f"{environment.namespace}::{name}" for environment, names in ROUTINES.items() for name in names]
    emulator = Emulator(names, tmp_path_factory.mktemp("emulator"))
    yield emulator
    emulator.close()


def check_other_types(check):
    for shape, axis in (((5_000,), 0), ((300, 20), 0)):
        numbers = whole_numbers(shape, np.complex128, 50)
        numbers[250:251], numbers[290:291] = complex(-99, np.nan), complex(np.nan, 1)
        check.scan(numbers, axis, "max")
        check.reduce(whole_numbers(shape, BFLOAT16) + BFLOAT16.type(9), (axis,), "mean")
    check.scan(np.full(9_000, 1.0004), 0, dtype=np.float16)  # Each term rounds to 1, and the sum goes on past 2048.
    for shape, axes in (((100_003,), (0,)), ((50, 48), (1,)), ((50, 48), (0,))):
        check.reduce(whole_numbers(shape, np.int8, 2) * np.int8(64), axes, "count_nonzero", np.int64)
    for shape, layout in (((100_003,), {}), ((0,), {}), ((5,), {}), ((90, 48), {"steps": (-1, 2)})):
        numbers, axes = whole_numbers(shape, np.int8, 2), range(len(shape))
        check.reduce(numbers, axes, "count_nonzero", np.int64, layout, name="count<int8>")
    check.select(whole_numbers((9_001,), np.int8, 100), whole_numbers((9_001,), np.int8) > 0)
    flags = np.random.default_rng(0).choice(np.float32([0, -0.0, np.nan, 0.25]), 5_000)
    check.select(whole_numbers((5_000,), np.complex128), flags)


@pytest.mark.extended
def test_the_routines_agree_with_numpy(emulator):
    """One test, so that one worker compiles the emulator."""
    for environment in (CUDA, CUB):
        for check in (check_scans, check_reductions, check_selections):
            check(Checker(emulator, environment))
    check_scans_in_order(Checker(emulator, CUDA))
    check_other_types(Checker(emulator, CUDA))


@pytest.mark.extended
def test_the_contractions_agree_with_plain_loops(tmp_path, thorough):
    program = build("products.cpp", tmp_path)
    result = subprocess.run([program, "400" if thorough else "48"], capture_output=True, text=True, env=QUIET)
    assert result.returncode == 0, result.stderr[-2000:]
