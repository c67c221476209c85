"""Runs a program plainly and through the front end, and judges the difference."""

import ast
import contextlib
import importlib
import itertools
import linecache
import multiprocessing
import os
import pathlib
import re
import resource
import signal
import tempfile
import traceback
import warnings
from typing import NamedTuple

import numpy as np
from support import oracle
from support.schedules import eagerly, on_a_schedule, through_its_graph

from libnodes import change_default, fusion
from libnodes.interpreter.emulation import emulate
from libnodes.ir.evaluator import InvalidProgram

from . import loops
from .generator import generate
from .shrinker import shrink

VERDICTS = RIGHT, REFUSED, WRONG, CRASHED, INTERNAL = "right", "refused", "wrong", "crashed", "internal error"
_INTERNAL_NAMES = re.compile(
    r"\b(__[a-z]\d+|TaggedUnion|Scalar|Opaque|Closure|sympy|SymPy)\b|these kinds of argument are not supported"
)
_MOST_SECONDS = 20  # Of this process's own processor time, so that neither load nor a compiler counts.
_MOST_SECONDS_IN_A_CHILD = 900
_numbers = itertools.count()


class Mode(NamedTuple):
    """A build takes seconds, so a compiled program is longer, and is called with several sets of arguments."""

    compiled: bool = False
    gpu: bool = False
    statements: int | None = None
    unfused: bool = False  # Whether each Fused node is taken apart again.
    loops: bool = False  # Whether it draws nests of loops, and takes every transformation to pay.
    graphs: bool = False  # Whether those loops are transformed in the function's SDFG.

    def source(self, seed):
        if self.loops:
            return loops.generate(seed, 2 if self.compiled and not self.graphs else 1)
        return generate(seed, self.statements or (8 if self.compiled else 4), 4 if self.compiled else 1)


class Outcome(NamedTuple):
    verdict: str
    text: str = ""
    kind: str = ""  # What shrinking must keep.

    @property
    def is_fault(self):
        return self.verdict not in (RIGHT, REFUSED)


_ENDLESS = Outcome(CRASHED, "it does not end")


class _Endless(BaseException):
    pass


def judge(source, mode):
    """A compiled program runs in a child process, which it may crash."""
    if not mode.compiled:
        with _in_little_memory():
            return _judge(source, mode)
    # A process that has started OpenMP or CUDA cannot be forked, so children come from one that has not.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["libnodes"])
    ours, theirs = context.Pipe()
    child = context.Process(target=_send_outcome, args=(theirs, source, mode, dict(os.environ)))
    child.start()
    child.join(_MOST_SECONDS_IN_A_CHILD)
    child.kill()
    return ours.recv() if ours.poll() else Outcome(CRASHED, f"exit code {child.exitcode}")


def judge_seed(mode, seed):
    return judge(mode.source(seed), mode)


def shrunk(source, outcome, mode):
    """A smaller program that fails alike, and its outcome."""

    def fails_alike(text):
        found = judge(text, mode)
        return (found.verdict, found.kind) == (outcome.verdict, outcome.kind)

    # A trial that does not end takes the whole time limit.
    source = shrink(source, fails_alike, 10 if outcome == _ENDLESS else 60 if mode.compiled else 400)
    return source, judge(source, mode)


def _send_outcome(pipe, source, mode, environment):
    os.environ.update(environment)
    with change_default(fusion, "pure") if mode.unfused else contextlib.nullcontext():
        pipe.send(_judge(source, mode, 30 * _MOST_SECONDS))


def _judge(source, mode, seconds=_MOST_SECONDS):
    xp, has_loops = importlib.import_module("cupy") if mode.gpu else np, "for " in source or "while " in source
    with _loaded(source) as module, warnings.catch_warnings(action="ignore"):
        calls = [make() for name, make in module.items() if name.startswith("arguments_")]
        try:
            with _at_most(seconds / 20):
                for args in calls:
                    _try_plainly(module["program"], args)
        except (_Endless, MemoryError):  # Shrinking has taken away the end of a loop.
            return Outcome(RIGHT)
        try:
            with _at_most(seconds):
                emulated = [emulate, *[on_a_schedule(x) for x in (False, True)] * has_loops]
                for run in [through_its_graph] if mode.graphs else [None] if mode.compiled else emulated:
                    with eagerly() if mode.loops else contextlib.nullcontext():
                        oracle.agree(module["program"], *calls, xp=xp, run=run)
        except _Endless:
            return _ENDLESS
        except (Exception, InvalidProgram) as error:
            return _outcome_of(error, source, module["__file__"], calls)
    return Outcome(RIGHT)


def _try_plainly(program, args):
    try:
        program(*oracle.copied(args))
    except Exception as error:
        if isinstance(error, MemoryError):
            raise


def _outcome_of(error, source, file, calls):
    text = f"{type(error).__name__}: {error}".replace(file, "program.py")
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, AssertionError) and frames[-1].filename == oracle.__file__:
        return Outcome(WRONG, str(error))
    if isinstance(error, OverflowError) and any(_outgrows_64_bits(source, args) for args in calls):
        return Outcome(RIGHT)
    names_its_line = re.search(r"(program|helpers)\.py:\d+: |program: an SDFG must return", text)
    kind = re.sub(r"\S*\.py:|\d+", "", text)[:70]
    if isinstance(error, NotImplementedError) and names_its_line and not _INTERNAL_NAMES.search(text):
        return Outcome(REFUSED, text, kind)
    if error.__cause__:
        text += f" ({error.__cause__})"
    return Outcome(INTERNAL, f"{text} [{os.path.basename(frames[-1].filename)}:{frames[-1].lineno}]", kind)


def _outgrows_64_bits(source, args):
    """Whether any expression of the program has such a Python integer as its value."""
    found = []

    def watched(value):
        found.append(type(value) is int and not -(2**63) <= value < 2**63)
        return value

    class Watcher(ast.NodeTransformer):
        def visit(self, node):
            node = self.generic_visit(node)
            if isinstance(node, ast.AugAssign):
                return [node, ast.parse(f"watched({ast.unparse(node.target)})").body[0]]
            is_computed = isinstance(node, ast.BinOp | ast.UnaryOp | ast.Call)
            return ast.Call(ast.Name("watched", ast.Load()), [node], []) if is_computed else node

    module = {"watched": watched}
    exec(ast.unparse(Watcher().visit(ast.parse(source))), module)
    with contextlib.suppress(Exception):
        module["program"](*oracle.copied(args))
    return any(found)


@contextlib.contextmanager
def _loaded(source):
    """The variables of a module in a real file, for the front end reads a function's source."""
    with tempfile.NamedTemporaryFile("w", suffix=f"_{next(_numbers)}.py") as file:
        file.write(source)
        file.flush()
        module = {"__name__": "fuzzed", "__file__": file.name}
        exec(compile(source, file.name, "exec"), module)
        try:
            yield module
        finally:
            linecache.cache.pop(file.name, None)


@contextlib.contextmanager
def _at_most(seconds):
    def interrupt(*_):
        raise _Endless

    usual = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)


@contextlib.contextmanager
def _in_little_memory():
    """An array that doubles in an endless loop fills the machine before its time is up."""
    usual = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + (1 << 30), usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, usual)
