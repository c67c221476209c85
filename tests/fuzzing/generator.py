"""Makes a program from a seed. It runs each part as it is made, so that most programs are valid and reach their end."""

import builtins
import contextlib
import functools
import copy
import random
import re
import textwrap
import warnings

import numpy as np

from . import arguments, grammar, helpers

_HOLE = re.compile(r"<([A-Za-z_]+)(\d?)>")
_BODY = re.compile(r"^( *)<(body|loop|inner)>$", re.MULTILINE)
_HEADER = "from fuzzing.helpers import *"
_NAMES = {"__builtins__": vars(helpers) | vars(builtins)}  # As builtins they stay out of each scope.
_VARIABLE = re.compile(r"[a-dkmop]|v\d+")  # The other names belong to one template, such as a loop's counter.
_FAILING = 0.05  # The chance that a statement stays although it raises.
_OUT_OF_BOUNDS = 0.4  # The same for an index past an end, which a wrong proof would let through.


class _Unfit(Exception):
    """There is no variable for a hole."""


def generate(seed, statements=4, calls=1):
    """The source of a module with `program`, and with `arguments_0` and so on, which give the arguments of a call."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return _Generator(seed).module(statements, calls)


class _Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.n = self.random.choice([3, 3, 4])
        self.names = 0
        #: The same with larger extents. A quarter of the programs meet those too, so that their sizes become symbols.
        self.larger = arguments.parameters(copy.copy(self.random), self.n + (seed % 4 == 0))
        self.parameters = arguments.parameters(self.random, self.n)
        self.header = f"def program({', '.join(x.name + x.annotation for x in self.parameters)}):"
        self.given = ()

    def module(self, statements, calls):
        makers = [arguments.source(self.random, self.parameters, "arguments_0")]
        make, body = _function(makers[0]), []
        scope = self.run(body, make)
        for _ in range(4 * statements):
            if len(body) == statements:
                break
            candidate = self.statement(dict(scope), 0, False)
            after = self.run([*body, candidate], make)
            if isinstance(after, dict):
                body, scope = [*body, candidate], after
            elif after is not None and self.keeps(after):
                body.append(candidate)
                break
            else:
                scope = self.run(body, make)
        body += self.ending(scope)
        for _ in range(4 * (calls - 1)):
            given = self.larger if len(makers) > 1 else self.parameters
            other = arguments.source(self.random, given, f"arguments_{len(makers)}")
            if len(makers) < calls and self.run(body[:-1], _function(other)) is not None:
                makers.append(other)
        return "\n\n\n".join([_HEADER, _definition(self.header, body), *makers]) + "\n"

    def ending(self, scope):
        """Some variables are not returned, for what is dead is joined differently."""
        results = [name for name in scope if _VARIABLE.fullmatch(name) and self.random.random() < 0.7]
        last = []
        with contextlib.suppress(_Unfit):
            if self.random.random() < 0.2:
                last = [self.filled(self.random.choice(grammar.LAST), scope, 0)]
            elif self.random.random() < 0.3:
                eval(rounded := self.expression("rounded", scope, 1, is_tried=True), scope)
                results.append(rounded)
        return [*last, f"return [{', '.join(results)}]"]

    def run(self, body, make):
        """The variables at the end, or else the exception or False. None if it rounds, or NumPy leaves it open."""
        self.given, found = make(), {}
        header = re.sub(r": dace[^\]]*\]", "", self.header)
        try:
            with np.errstate(invalid="raise"):
                result = _function(_definition(header, [*body, "found.update(locals())"]), found=found)(*self.given)
        except (FloatingPointError, SyntaxError):
            return None
        except Exception as error:
            result = error
        if not _is_exact([result, self.given, found]):
            return None
        if found:
            return _NAMES | found
        return isinstance(result, Exception) and result

    def keeps(self, error):
        return self.random.random() < (_OUT_OF_BOUNDS if "out of bounds for axis" in str(error) else _FAILING)

    def statement(self, scope, depth, in_loop):
        while True:
            chance = self.random.random()
            if chance < (0.4, 0.2, 0.1, 0)[depth]:
                choices = grammar.COMPOUND + grammar.UNCONDITIONAL_COMPOUND * (depth == 0)
            elif chance > (0.8 if in_loop else 0.95):
                choices = grammar.JUMPS + grammar.LOOP_JUMPS * (4 * in_loop)
            elif depth and self.random.random() < 0.4:
                choices = grammar.REBINDINGS
            else:
                choices = grammar.STATEMENTS + grammar.UNCONDITIONAL * (depth == 0)
            template = self.random.choice(choices)
            with contextlib.suppress(_Unfit):
                text = self.filled(template, scope, self.random.choice([1, 1, 2]))
                if template in grammar.JUMPS + grammar.LOOP_JUMPS:
                    return text
                return self.completed(text, scope, depth, in_loop)

    def completed(self, text, scope, depth, in_loop):
        """Run a statement to see the variables that each of its bodies has, and then make those."""
        seen = scope["seen"] = {}
        probe = _BODY.sub(lambda hole: f"{hole[1]}seen.setdefault({hole.start()}, globals() | locals())", text)
        try:
            exec(probe.replace("nonlocal", "global"), scope)
        except Exception as error:
            if not self.keeps(error):
                raise _Unfit from None

        def body(hole):
            inside = seen.get(hole.start(), dict(scope))
            is_in_loop = hole[2] == "loop" or (in_loop and hole[2] == "body")
            parts = [self.statement(inside, depth + 1, is_in_loop) for _ in range(self.random.choice([1, 1, 2]))]
            return textwrap.indent("\n".join(parts), hole[1])

        return _BODY.sub(body, text)

    def filled(self, template, scope, depth):
        fillings = {}

        def filling(hole):
            if not hole[2] or hole[0] not in fillings:
                fillings[hole[0]] = self.expression(hole[1], scope, depth)
            return fillings[hole[0]]

        return _HOLE.sub(filling, template)

    def expression(self, kind, scope, depth, is_tried=False):
        if kind in ("body", "loop", "inner"):
            return f"<{kind}>"
        if kind in ("new", "counter"):
            self.names += 1
            return f"{'v' if kind == 'new' else 'w'}{self.names}"
        if kind == "n":
            return str(self.n)
        if kind.isupper():
            return self.variable(kind.lower(), scope)
        if kind not in grammar.TESTS and not is_tried:
            return self.filled(self.random.choice(grammar.EXPRESSIONS[kind]), scope, depth)
        is_fit = grammar.TESTS.get(kind, lambda value: True)
        for _ in range(4 if is_tried or (depth > 0 and self.random.random() < 0.7) else 0):
            with contextlib.suppress(Exception):
                text = self.filled(self.random.choice(grammar.EXPRESSIONS[kind]), scope, depth - 1)
                if self.fits(text, is_fit, scope):
                    return text
        if is_tried:
            raise _Unfit
        if self.random.random() < (0.6 if kind in ("num", "scalar", "int") else 0.95):
            with contextlib.suppress(_Unfit):
                return self.variable(kind, scope)
        return self.filled(self.random.choice(grammar.LEAVES[kind]), scope, 0)

    def fits(self, text, is_fit, scope):
        try:
            return is_fit(eval(_compiled(text), scope))
        except IndexError as error:
            return self.keeps(error)

    def variable(self, kind, scope):
        """The newest ones are preferred. With `own_` before the kind, it is not a container among the arguments."""
        is_fit = grammar.TESTS[kind.removeprefix("own_")]
        names = [name for name, value in scope.items() if _VARIABLE.fullmatch(name) and is_fit(value)]
        if kind.startswith("own_"):
            names = [name for name in names if not any(scope[name] is given for given in self.given)]
        if not names:
            raise _Unfit
        return self.random.choice(names + names[-2:])


@functools.lru_cache(maxsize=8192)
def _compiled(expression):
    return compile(expression, "<expression>", "eval")


def _definition(header, body):
    return "\n".join([header, textwrap.indent("\n".join(body), "    ")])


def _function(source, **names):
    defined = {}
    exec(source, _NAMES | names, defined)
    return defined.popitem()[1]


def _is_exact(value):
    """Whether all its floats are so short that their sums and products are exact in any order."""
    if isinstance(value, tuple | list):
        return all(map(_is_exact, value))
    if isinstance(value, dict | helpers.Record | helpers.Plain):
        parts = value if isinstance(value, dict) else vars(value)
        return all(_is_exact(part) for name, part in parts.items() if name != "found")
    if not isinstance(value, float | complex | np.inexact | np.ndarray) or np.asarray(value).dtype.kind not in "fc":
        return True
    unit, most = (4, 32) if np.asarray(value).dtype == np.float16 else (16, 256)
    return all(abs(x) <= most and (x.real * unit) % 1 == 0 == (x.imag * unit) % 1 for x in np.ravel(value).tolist())
