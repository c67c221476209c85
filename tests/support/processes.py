"""Child processes, and what this process has allocated."""

import ctypes
import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest


def run_python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


forks = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def in_child(function):
    """What it returns or raises in a forked process."""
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
    """In large blocks, which the C library maps one by one."""
    if xp is not np:
        xp.cuda.Device().synchronize()
        return -xp.cuda.Device().mem_info[0]
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Mallinfo
    return mallinfo().mapped
