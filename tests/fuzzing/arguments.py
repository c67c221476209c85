"""Random arguments, as the source of a function that makes them, so that a report can show them."""

import math
from dataclasses import dataclass

from .grammar import TYPES


@dataclass
class Parameter:
    """`<values>` and `<number>` in the text are filled for each call, with values of the type."""

    name: str
    text: str
    dtype: str = "float64"
    count: int = 0
    annotation: str = ""


def parameters(random, n):
    """Most extents are `n`, so that most arrays fit each other."""
    dtype = random.choice(TYPES)
    is_symbolic = random.random() < 0.25
    found = []
    for name, shape in ("a", (n,)), ("b", (n,)), ("m", (n, n)), ("c", random.choice([(n,), (0,), (), (1,), (2, 1, n)])):
        dtype = dtype if random.random() < 0.6 else random.choice(TYPES)
        if name in "ab" or random.random() < 0.6:
            found.append(_array(random, name, shape, dtype, is_symbolic))
    if not is_symbolic and random.random() < 0.3:
        shared = ["a", "a[::-1]", "a[1:]", *["m[1]", "m[:, 0]", "m.T"] * any(x.name == "m" for x in found)]
        found.append(Parameter("d", random.choice(shared)))
    found.append(Parameter("k", "<number>", "int64"))
    dtype = random.choice(TYPES)
    found.append(Parameter("p", random.choice(["<number>", f"np.{dtype}(<number>)"]), dtype))
    if random.random() < 0.3:
        holders = ["Record({}, 0.5)", "Plain({}, 2)", "Pair({}, 1.5)", "dict(u={}, s=1)", "[{}, b + b]", "({0}, {0})"]
        found.append(Parameter("o", random.choice(holders).format(random.choice(["a", "a.copy()"]))))
    return found


def _array(random, name, shape, dtype, is_symbolic):
    layout = "" if is_symbolic or not shape else random.choice(["", "", "", "[::-1]", "[::2]", ".T"])
    stored = {"[::2]": (2 * sum(shape[:1]), *shape[1:]), ".T": shape[::-1]}.get(layout, shape)
    text = f"np.array(<values>, np.{dtype})" + f".reshape({stored})" * (len(shape) != 1) + layout
    annotation = ""
    if is_symbolic and name != "c":
        symbols = {"a": "N", "b": random.choice("NM"), "m": random.choice(["N, N", "M, N"])}[name]
        annotation = f": dace.{dtype.replace('bool', 'bool_')}[{symbols}]"
    return Parameter(name, text, dtype, math.prod(stored), annotation)


def source(random, given, name):
    """A function of this name, which returns the arguments of one call."""
    lines = [f"def {name}():"]
    for parameter in given:
        values = [_value(random, parameter.dtype) for _ in range(parameter.count)]
        text = parameter.text.replace("<values>", str(values))
        lines.append(f"    {parameter.name} = {text.replace('<number>', str(_value(random, parameter.dtype)))}")
    return "\n".join([*lines, f"    return {', '.join(parameter.name for parameter in given)}"])


def _value(random, dtype):
    if dtype == "bool":
        return random.random() < 0.5
    if dtype.startswith("complex"):
        return complex(random.randint(-3, 3), random.randint(-2, 2) / 2)
    if dtype.startswith("float"):
        return random.randint(-6, 8) / 2
    if dtype in ("int8", "uint8") and random.random() < 0.2:
        return 120  # Its sums wrap.
    return random.randint(0 if dtype.startswith("u") else -2, 3)
