"""A forked child can continue with what its parent used, or is told to spawn."""

import multiprocessing
import threading
import time

import numpy as np
import pytest
from support.arrays import random
from support.graphs import product_program
from support.oracle import assert_same
from support.processes import forks, in_child

from libnodes import blas, change_default, jit
from libnodes.build import toolchain
from libnodes.registry import discovery


@forks
@pytest.mark.parametrize("lock", [discovery._lock, toolchain._path_lock], ids=["backends", "PATH"])
def test_a_fork_while_another_thread_holds_a_lock(lock):
    def hold():
        with lock:
            is_held.set()
            time.sleep(0.1)

    is_held = threading.Event()
    threading.Thread(target=hold).start()
    is_held.wait()
    assert in_child(lambda: lock.acquire(blocking=False)) is True


@forks
@pytest.mark.one_implementation
def test_a_forked_child_can_use_what_its_parent_ran_on_threads(target):
    name, on_gpu = target
    with change_default(blas, name):
        sdfg = product_program().to_sdfg()
    if on_gpu:
        sdfg.apply_gpu_transformations()
    a, binary = random(200, 200), sdfg.compile()

    def call():
        return binary(a=a, b=a, M=200, K=200, N=200)

    call()
    result = in_child(call)
    if on_gpu:
        assert isinstance(result, RuntimeError) and "spawn" in str(result)
    else:
        np.testing.assert_allclose(result, a @ a)
    np.testing.assert_allclose(call(), a @ a)


@forks
def test_a_child_of_a_process_that_used_cuda_is_told_to_spawn(monkeypatch):
    """A driver that has been initialised answers 3 in a forked child."""
    driver = type("Driver", (), {"cuInit": lambda flags: 3})
    monkeypatch.setattr(toolchain, "_loaded_driver", lambda: driver)
    assert toolchain.gpu_lost_by_fork() is None and "spawn" in in_child(toolchain.gpu_lost_by_fork)


@jit
def threaded(a):
    return np.tanh(a) + 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker():
    a = random(100, 100)
    threaded(a)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply_async(threaded, (a,)).get(120), np.tanh(a) + 1)
    assert_same(threaded(a), np.tanh(a) + 1)
