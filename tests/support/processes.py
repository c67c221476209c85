"""Child processes, and what this process has allocated."""

import ctypes
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile

import dace
import numpy as np
import pytest


def run_python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


forks = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def run_preloaded(path):
    """The exit code and the output of a script, in a new process that has only imported libnodes.

    That import takes longer than most scripts do, so the process is forked from a server that has done it once.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["libnodes"])
    with tempfile.NamedTemporaryFile("r") as output:
        settings = dict(os.environ), dace.Config.get("compiler", "build_type")
        child = context.Process(target=_run_as_main, args=(str(path), output.name, *settings))
        child.start()
        child.join()
        return child.exitcode, output.read()


def _run_as_main(path, output, environment, build_type):
    """Run a script with the test's own environment. The server has that of whichever test started it."""
    os.environ.clear()
    os.environ.update(environment)
    dace.Config.set("compiler", "build_type", value=build_type)
    with open(output, "w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.argv = [path]
    runpy.run_path(path, run_name="__main__")


def in_child(function):
    """Run a function in a forked process, and return its result or its exception."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def run():
        try:
            theirs.send(function())
        except Exception as error:
            theirs.send(error)

    child = context.Process(target=run)
    child.start()
    theirs.close()
    try:
        assert ours.poll(120), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


class Mallinfo(ctypes.Structure):
    _fields_ = [("before", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t), ("after", ctypes.c_size_t * 5)]


def bytes_in_use(xp):
    """The bytes allocated on the GPU, or on the host in large blocks, which the C library maps separately."""
    if xp is not np:
        xp.cuda.Device().synchronize()
        return -xp.cuda.Device().mem_info[0]
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Mallinfo
    return mallinfo().mapped
