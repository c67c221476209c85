"""What random programs are made of. In a template, `<kind>` is a hole; holes with one number get one filling.

A kind in capitals is a variable of that kind, `<new>` is a new name, and `<body>` and `<loop>` are statements.
Only the kind `rounded` may round, and it is only ever returned. So no decision hangs on a last place.
Whatever lengthens a vector also cuts it, and no integer is squared, so that a loop cannot exhaust the memory.
"""

import numpy as np

from .helpers import Pair, Plain, Record

TYPES = ["float64"] * 6 + ["int64"] * 3 + ["float32", "int32", "bool"] * 2
TYPES += ["float16", "complex64", "complex128", "int8", "int16", "uint8", "uint16", "uint32", "uint64"]


def _array(kinds="biufc", ranks=(1, 2, 3)):
    return lambda x: isinstance(x, np.ndarray) and x.dtype.kind in kinds and x.ndim in ranks


def _number(kinds):
    return lambda x: isinstance(x, int | float | complex | np.generic) and np.asarray(x).dtype.kind in kinds


def _sequence(kind, holds):
    return lambda x: type(x) in kind and len(x) > 0 and all(map(holds, x))


def _choices(text):
    """Templates are separated by ` ; ` or by the end of a line."""
    return [choice.strip() for line in text.strip().splitlines() for choice in line.split(" ; ")]


def _paragraphs(text):
    return text.strip().split("\n\n")


#: What a value must be to fill a hole of each kind. The other kinds are only syntax.
TESTS = {
    "arr": _array(),
    "vec": _array(ranks=[1]),
    "mat": _array(ranks=[2]),
    "real": _array("iuf"),
    "floats": _array("fc"),
    "ints": _array("iu"),
    "mask": _array("b"),
    "cell": _array(ranks=[0]),
    "num": _number("biufc"),
    "scalar": _number("iuf"),
    "int": _number("iu"),
    "flag": _number("b"),
    "arrs": _sequence((list, tuple), _array()),
    "list": _sequence([list], _array()),
    "nums": _sequence((list, tuple), _number("biufc")),
    "dict": lambda x: type(x) is dict and "u" in x and "s" in x,
    "obj": lambda x: isinstance(x, Record | Plain),
    "pair": lambda x: isinstance(x, Record | Plain | Pair),
}

#: The fillings that need no further expression, beside variables.
LEAVES = {
    "arr": _choices("np.arange(<n>) ; np.ones((<n>, <n>))"),
    "vec": _choices("np.arange(<n>) * HALF"),
    "mat": _choices("np.eye(<n>)"),
    "real": _choices("np.arange(<n>)"),
    "floats": _choices("np.full(<n>, 1.5)"),
    "ints": _choices("np.arange(<n>) ; np.array([2, 0, -1])"),
    "mask": _choices("(np.arange(<n>) > 1)"),
    "cell": _choices("np.array(1.5) ; np.zeros((), int)"),
    "num": _choices("1 ; 2 ; 0 ; (-3) ; 0.5 ; (-1.5) ; 2.0 ; True ; HALF ; np.float32(0.25) ; np.int8(3) ; 1j ; 200"),
    "scalar": _choices("0 ; 1 ; 2 ; (-1) ; 0.5 ; 2.0"),
    "int": _choices("0 ; 1 ; 2 ; (-1) ; 3"),
    "flag": _choices("(<VEC>[0] > 0) ; (<VEC>[-1] < 1)"),
    "arrs": _choices("(<ARR>, <ARR>)"),
    "list": _choices("[<ARR>, <ARR>]"),
    "nums": _choices("WEIGHTS ; [0.5, 2]"),
    "dict": _choices("dict(u=<ARR>, s=1)"),
    "obj": _choices("Record(<ARR>)"),
    "pair": _choices("Pair(<ARR>, 2)"),
}

_VIEWS = """
    <arr>[<slice>] ; <ARR>[<slice>] ; <ARR>[::-1] ; <mat>[<at>] ; <mat>[:, <at>] ; <mat>.T ; <mat>[<slice>, <slice>]
    <ARR>[...] ; <vec>[None] ; <vec>[:, None] ; <arr>.reshape(-1)[:9] ; <arr>.ravel()[:9] ; <vec>.reshape(1, -1)
    <arr>.real ; <floats>.imag ; np.diagonal(<mat>) ; np.broadcast_to(<vec>, (<n>, <n>)) ; np.flip(<arr>)
    interior(<arr>) ; either(<cond>, <arr>, <arr>) ; (<arr> if <cond> else <arr>) ; (<ARR> if <cond> else <ARR>)
    tail_from(<vec>, <scalar>) ; <pair>.u ; <dict>["u"] ; <arrs>[<end>] ; np.asarray(<arr>) ; <obj>.scaled()
"""
_ARRAYS = """
    (<arr> <op> <arr>) ; (<arr> <op> <num>) ; (<num> <op> <arr>) ; (<ARR> <op> <ARR>) ; (<arr> <op> <cell>)
    (-<arr>) ; abs(<real>) ; (<arr> ** 2) ; (<arr> / 2) ; <unary>(<real>) ; <binary>(<real>, <operand>)
    (<real> // <scalar>) ; (<real> % <scalar>) ; np.where(<mask>, <operand>, <operand>) ; <arr>.copy()
    <arr>.astype(<wide>) ; <ints>.astype(<dtype>) ; <arr>[<fancy>] ; <mat>[<fancy>, <fancy>] ; <mat>[<slice>, <fancy>]
    <arr>[<ints>] ; <mat>[<ints> % <n>, <ints> % <n>] ; <mat>[<fancy>, None, <at>] ; <arr>[..., <fancy>]
    <mat>[<at>, <fancy>] ; <ARR1>[<ARR1> > <scalar>] ; <arr>[<mask>] ; np.zeros(<size>, <dtype>) ; np.arange(<size>)
    np.full(<size>, <num>) ; np.zeros_like(<arr>) ; np.array(<nums>) ; np.concatenate([<vec>, <vec>])[:6]
    np.stack([<vec>, <vec>]) ; (<mat> @ <arr>) ; np.outer(<vec>[:4], <vec>) ; np.einsum("ij,j->i", <mat>, <vec>)
    <mat>.<reduction>(axis=<end>) ; np.cumsum(<vec>) ; <associative>.reduce(<mat>) ; <associative>.accumulate(<vec>)
    <binary>.outer(<vec>[:4], <vec>) ; np.sort(<real>) ; doubled(<arr>, 2) ; total(<arr>, <num>, start=<num>)
    sum(<arrs>) ; (lambda x, y=<num>: x + y)(<arr>) ; <obj>.scaled(by=2) ; <mask> ; <ints> ; np.conj(<floats>)
    np.clip(<real>, -1, 2) ; np.divmod(<real>, 2)[<end>] ; bump(<arr>, <int>) ; np.add(<arr>, <num>, dtype=<wide>)
"""
_INTEGERS = """
    (<int> + <int>) ; (<int> - <int>) ; (<int> % 5 * <int>) ; (<int> // <int>) ; (<int> % <int>) ; (<int> // 2)
    (<int> <bit> <int>) ; (<int> << <size>) ; (<int> >> 1) ; (-<int>) ; (~<int>) ; abs(<int>) ; ((<int> % 4) ** <size>)
    len(<arr>) ; <arr>.size ; <arr>.shape[-1] ; int(<scalar>) ; int(<flag>) ; <ints>[<at>] ; <mask>.sum()
    min(<int>, <int>) ; max(<int>, <int>) ; (<int> if <cond> else <int>) ; find(<vec>, <scalar>) ; np.argmax(<real>)
    round(<scalar>) ; math.floor(<scalar>) ; WEIGHTS[<int> % 3] ; (<flag> + <flag>) ; divmod(<int>, 3)[<end>]
    np.count_nonzero(<arr>) ; len(range(<small>, <small>, <step>)) ; sum(range(<small>, 4, <size> + 1))
    next((j for j, x in enumerate(<vec>) if x > <scalar>), -1) ; range(<small>, 9)[<end>]
"""
_NUMBERS = """
    <vec>[<at>] ; <VEC>[<at>] ; <mat>[<at>, <at>] ; <MAT>[<at>][<at>] ; (<num> <op> <num>) ; (<NUM> <op> <num>) ; <int>
    (<num> / 4) ; (<scalar> / <scalar>) ; (<scalar> // <scalar>) ; (<scalar> % <scalar>) ; (-<num>) ; abs(<scalar>)
    <arr>.<reduction>() ; (<vec> @ <vec>) ; float(<scalar>) ; <dtype>(<int>) ; <wide>(<scalar>) ; <cell>[()]
    <vec>[<at>].item() ; min(<scalar>, <scalar>) ; max(<scalar>, <scalar>) ; (<num> if <cond> else <num>) ; <flag>
    (<num> and <num>) ; (<num> or <num>) ; <pair>.s ; <dict>["s"] ; <nums>[<end>] ; sum(<nums>) ; <num>.real
    sum(x * <num> for x in <vec>) ; sum(<VEC1>[j] for j in range(len(<VEC1>)) if <VEC1>[j] > <scalar>) ; max(<vec>)
    <unary>(<scalar>) ; <binary>(<scalar>, <scalar>) ; total(*<nums>, **{"z": <num>}) ; either(<cond>, <num>, <num>)
    sum(x * y for x, y in zip(<vec>, <nums>)) ; functools.reduce(lambda x, y: x - y, <vec>, <num>) ; (<cell> + <num>)
"""
_FLAGS = """
    (<scalar> <order> <scalar>) ; (<VEC>[<at>] <order> <scalar>) ; (<int> <order> <int>) ; (<num> == <num>)
    (<scalar> <order> <scalar> <order> <scalar>) ; (<flag> and <flag>) ; (<flag> or <flag>) ; (not <cond>)
    (<flag> <bit> <flag>) ; <mask>.any() ; np.all(<mask>) ; <mask>[<at>] ; (~<mask>[<at>]) ; bool(<num>)
    (<int> in (0, 2)) ; (<int> not in range(1, <size>)) ; any(x > <scalar> for x in <vec>) ; isinstance(<num>, int)
    (0 <= <INT1> < len(<VEC2>) and <VEC2>[<INT1>] > 0) ; (<int> % 2 == 0)
"""

EXPRESSIONS = {
    **dict.fromkeys(("arr", "vec", "mat", "real", "floats"), _choices(_VIEWS + _ARRAYS)),
    "view": _choices(_VIEWS + "<ARR> ; <ARR> ; <ARR> ; <ARR> ; <ARR> ; <ARR> ; <ARR>[1:] ; <ARR>[:-1]"),
    "ints": _choices(
        """(<ints> <op> <int>) ; (<ints> <bit> <ints>) ; (<ints> << <size>) ; (<ints> >> <size>) ; (~<ints>)
        (<ints> ** <int>) ; <mask>.astype(<dtype>) ; <real>.astype(int) ; np.nonzero(<mask>)[0] ; <ints>[<slice>]
        np.argsort(<real>, kind="stable") ; np.gcd(<ints>, <int>) ; (<ints> // <ints>)"""
    ),
    "mask": _choices(
        """(<real> <order> <scalar>) ; (<arr> <order> <arr>) ; (<ARR> > 0) ; (~<mask>) ; (<mask> <bit> <mask>)
        np.logical_and(<arr>, <operand>) ; <arr>.astype(bool) ; np.isfinite(<arr>)"""
    ),
    "cell": _choices("np.array(<num>) ; <vec>[<at>, ...] ; np.zeros((), <dtype>) ; (<cell> if <cond> else <cell>)"),
    "num": _choices(_NUMBERS),
    "scalar": _choices(_NUMBERS),
    "int": _choices(_INTEGERS),
    "flag": _choices(_FLAGS),
    "arrs": _choices(
        """(<view>, <arr>) ; <list> ; swapped(<view>, <view>) ; tuple(<list>) ; (<arrs>[::-1]) ; (*<arrs>, <arr>)[-3:]
        ((<ARR>, <ARR>) if <cond> else (<view>, <view>))"""
    ),
    "list": _choices("[<view>, <arr>] ; [x <op> <num> for x in <arrs>] ; [<MAT>[j] for j in range(2)] ; list(<arrs>)"),
    "nums": _choices(
        """(<num>, <num>) ; [<num>, <num>, <num>] ; [x + j for j, x in enumerate(<nums>)] ; <arr>.shape
        [<VEC>[j] for j in range(3) if j != 1] ; list(map(lambda x: x * <num>, <nums>))"""
    ),
    "dict": _choices("""{"u": <view>, "s": <num>} ; {**<dict>, "s": <num>} ; {k: x for k, x in <dict>.items()}"""),
    "obj": _choices("Record(<view>, <num>) ; Plain(<view>, s=<num>) ; dataclasses.replace(Record(<arr>), s=<num>)"),
    "pair": _choices("Pair(<view>, <num>) ; <obj> ; Pair(*swapped(<num>, <view>)) ; Pair(<ARR>, 0)._replace(s=<num>)"),
    "value": _choices(
        """<view> ; <view> ; <arr> ; <arr> ; <arr> ; <num> ; <num> ; <int> ; <int> ; <flag> ; <cell> ; <arrs> ; <list>
        <nums> ; <dict> ; <obj> ; <pair>"""
    ),
    "operand": _choices("<real> ; <scalar>"),
    "cond": _choices("<flag> ; <flag> ; <flag> ; <flag> ; <num> ; (<flag> and <num>) ; (<int> or <flag>) ; <cell>"),
    "at": _choices("0 ; 1 ; -1 ; <INT> ; <INT> ; <INT> ; <int> ; <INT> - 1 ; <INT> + 1 ; <int> % <n>"),
    "size": _choices("<n> ; 2 ; (<int> % 4) ; (<INT> % 3 + 1) ; len(<VEC>)"),
    "small": _choices("0 ; 1 ; <n> ; -1 ; (<int> % 5) ; (int(<int>) % 7 - 3) ; len(<ARR>) ; max(-5, min(<INT>, 5))"),
    "slice": _choices(
        """: ; 1: ; :-1 ; :2 ; ::2 ; ::-1 ; <int>: ; :<int> ; <int>:<int> ; <INT1>:<INT1> + 2 ; <int>::<step>
        <int>:<int>:<step> ; :<int>:<step> ; slice(<int>, None) ; -9:9"""
    ),
    # If an index repeats, the value that NumPy leaves is the last only if the indices are row-major, as a copy is.
    "fancy": _choices(
        "[0, 2] ; [-1, 0, 1] ; <ints>.copy() ; <ints>.copy() % <n> ; [<at>, <at>] ; <mask> ; np.arange(<size>)"
    ),
    "index": _choices("<at> ; <at> ; <slice> ; <slice> ; ... ; <fancy> ; <at>, <at> ; <slice>, <at> ; <at>, <slice>"),
    "range": _choices(
        """range(<n>) ; range(len(<ARR>)) ; range(1, len(<ARR>)) ; range(<size>) ; range(<small>, <small>) ; range(2)
        range(<small>, <small>, <step>) ; range(<n> - 1, -1, -1) ; reversed(range(<size>))"""
    ),
    "rounded": _choices(
        """np.<function>(<real> % 3 * 0.25 + 0.125) ; (<arr> / 3) ; np.sqrt(<real>) ; <real>.mean() ; (<real> / 0)
        np.hypot(<real>, <operand>) ; math.exp(<scalar> % 3) ; (abs(<scalar>) ** 0.5) ; np.linalg.norm(<vec>)
        np.linalg.solve(<mat> % 2 + 8 * np.eye(<n>), <vec>) ; np.linalg.inv(np.diag(<vec> % 3))"""
    ),
    "end": _choices("0 ; -1"),
    "step": _choices("1 ; 2 ; -1 ; -2 ; 3"),
    "op": _choices("+ ; - ; * ; +"),
    "bit": _choices("& ; | ; ^"),
    "order": _choices("< ; <= ; > ; >= ; == ; !="),
    "dtype": [f"np.{name}" for name in TYPES],
    "wide": _choices("np.float64 ; np.float32 ; np.complex128"),
    "reduction": _choices("sum ; sum ; max ; min ; prod ; any"),
    "associative": _choices("np.add ; np.maximum ; np.minimum ; np.logical_or ; np.multiply"),
    "unary": [f"np.{name}" for name in _choices("negative ; sign ; floor ; ceil ; rint ; trunc ; square ; fabs")],
    "binary": [f"np.{x}" for x in _choices("add ; subtract ; multiply ; maximum ; fmin ; less ; fmod ; logical_xor")],
    "function": _choices("exp ; log ; sin ; cos ; tanh ; arctan ; log1p ; exp2 ; cbrt ; arcsin"),
    "error": _choices("""ValueError("no") ; KeyError ; ArithmeticError(f"at {<int>}") ; IndexError(1, 2)"""),
}

#: NumPy's `at` would write even a read-only array, so `bump` tries it first.
STATEMENTS = _choices(
    """<new> = <value> ; <new> = <value> ; <new> = <value> ; <new> = <view> ; <new> = <new> = <value> ; <new> = <int>
    <ARR> = <view> ; <ARR> = <view> ; <ARR> = <arr> ; <VEC> = <vec> ; <VEC1> = <VEC1>[<slice>] ; <MAT> = <mat>
    <ARR1> = <ARR1> <op> <num> ; <ARR1>, <ARR2> = <ARR2>, <ARR1> ; <VEC1>, <VEC2> = swapped(<VEC1>, <VEC2>)
    <VEC1>, <VEC2>, <VEC3> = <VEC2>, <VEC3>, <VEC1> ; <VEC1> = <VEC1>[<VEC1> <order> <scalar>] ; <NUM> = <num>
    <NUM> = <num> ; <INT> = <int> ; <INT> += <int> ; <INT> -= 1 ; <NUM> += <num> ; <NUM> -= <VEC>[<at>] ; <NUM> *= 2
    <NUM1>, <NUM2> = <NUM2>, <NUM1> + <NUM2> ; <FLAG> = <flag> ; <new>, <new> = <arrs> ; <new>, *<new> = <nums>
    <FLOATS>[<index>] = <operand> ; <FLOATS>[<index>] = <arr> ; <FLOATS>[<at>] = <num> ; <view>[<index>] = <int>
    <INTS>[<index>] = <ints> ; <ARR>[<at>] = <int> ; <view>[<index>] <op>= <num> ; <ARR>[<index>] <op>= <arr>
    <ARR> <op>= <arr> ; <ARR> <op>= <num> ; <ARR> += <view> ; <FLOATS> /= 2 ; <INTS> <bit>= <int> ; <REAL> %= 4
    <ARR1>[1:] = <ARR1>[:-1] ; <ARR1>[:] = <ARR1>[::-1] ; <ARR1>[<ARR1> > <scalar>] = <int> ; <view>.fill(<int>)
    <VEC1>[<at2>], <VEC1>[<at3>] = <VEC1>[<at3>], <VEC1>[<at2>] ; <ARR>[<mask>] += <int> ; bump(<view>, <operand>)
    <MAT>[<fancy>, <fancy>] = <int> ; <MAT>[<slice>, <fancy>] += <int> ; <CELL>[...] = <int> ; <CELL> += <num>
    <binary>(<arr>, <operand>, out=<view>) ; <FLOATS>.real = 1 ; <FLOATS>.imag[<index>] = <int>
    <binary>(<arr>, <operand>, out=<ARR>, where=<mask>) ; <OBJ> = <OBJ> if <cond> else <obj>
    <new> = <unary>(<real>, <ARR>) ; np.matmul(<mat>, <vec>, out=<VEC>)
    <associative>.at(bump(<ARR>, False), <fancy>, <int>)
    <OBJ>.u <op>= <int> ; <PAIR>.u[<at>] = <int> ; <DICT>["u"][<slice>] = <int> ; <ARRS>[<end>][<at>] += 1
    <OWN_OBJ>.s = <num> ; <OWN_OBJ>.u = <view> ; <OWN_OBJ>.s += <num> ; <OWN_DICT>["s"] = <num> ; <LIST> = <list>
    <OWN_DICT>["u"] = <view> ; <OWN_LIST>[<end>] = <view> ; <OWN_LIST>.reverse() ; <OBJ> = <obj> ; <ARRS> = <arrs>
    <NUMS> = <nums> ; <PAIR> = <pair> ; <OBJ1>, <OBJ2> = <OBJ2>, <OBJ1>
    <new> = <LIST> ; <new> = <OBJ> ; <DICT> = <dict>"""
)

#: Joins are the hard part, so these, which give them work, are drawn more often inside branches and loops.
REBINDINGS = _choices(
    """<ARR> = <view> ; <VEC> = <VEC> ; <ARR1>, <ARR2> = <ARR2>, <ARR1> ; <VEC1>, <VEC2> = <VEC2>[::-1], <VEC1>
    <VEC1> = <VEC1>[1:] ; <VEC> = <MAT>[<at>] ; <MAT1> = <MAT1>.T ; <ARR1> = <ARR1> + 1 ; <ARR> += 1 ; <INT> = <at>
    <VEC>[<at>] = <INT> ; <INT> += 1 ; <INT1>, <INT2> = <INT2>, <INT1> - 1 ; <NUM> = <NUM> ; <NUM> += <VEC>[<at>]"""
)

#: The length of a container may not depend on the data, so these are never in a branch or a loop.
UNCONDITIONAL = _choices(
    """<OWN_LIST>.append(<view>) ; <new> = <OWN_LIST>.pop() ; <OWN_DICT>["t"] = <value> ; <OWN_LIST> += [<arr>]
    <OWN_LIST>.insert(0, <arr>) ; del <NUM>"""
)

#: A container among the arguments may be changed only where nothing can fail afterwards.
LAST = _choices("""<OBJ>.s = <NUM> ; <OBJ>.u = <ARR> ; <DICT>["s"] = <NUM> ; <LIST>.append(<ARR>) ; <LIST>.reverse()""")

JUMPS = ["if <cond>:\n    return <value>", "if <cond>:\n    raise <error>", "assert <cond>, 'no'"]
LOOP_JUMPS = ["if <cond>:\n    break", "if <cond>:\n    continue"]

COMPOUND = _paragraphs("""
if <cond>:
    <body>

if <cond>:
    <body>
else:
    <body>

if <flag>:
    <body>
elif <cond>:
    <body>
else:
    <body>

if <cond>:
    <new1> = <value>
else:
    <new1> = <value>

for <new> in <range>:
    <loop>

for <new> in <range>:
    <loop>

for <new> in <range>:
    <loop>
else:
    <body>

for <new1> in range(len(<VEC2>)):
    <VEC2>[<new1>] += <VEC>[<new1> - <end>]
    <loop>

for <new1> in <range>:
    <VEC>[<new1> + <int>] -= <VEC>[<size> - <new1>]

for <new> in <arr>:
    <loop>

for <new>, <new> in enumerate(<arr>):
    <loop>

for <new>, <new> in zip(<arr>, reversed(<vec>)):
    <loop>

for <new> in tuple(<arrs>):
    <loop>

for <new>, <new> in itertools.product(range(2), <range>):
    <loop>

<counter1> = 0
while <counter1> < <small>:
    <counter1> += 1
    <loop>

<counter1> = 0
while (<counter1> := <counter1> + 1) < 4 and <cond>:
    <loop>
else:
    <body>

<counter1> = 3
while True:
    <counter1> -= 1
    if <counter1> < 0 or <flag>:
        break
    <loop>

<new1> = <VEC2>.copy()
for <counter3> in dace.map[0 : len(<VEC2>)]:
    <new1>[<counter3>] = <VEC2>[<counter3> - <end>] * 2 if <VEC2>[<counter3>] > <SCALAR> else <counter3>

<new1> = np.zeros(<MAT2>.shape)
for <counter3>, <counter4> in dace.map[0 : <MAT2>.shape[0], 0 : <MAT2>.shape[1] : 2]:
    <new1>[<counter3>, <counter4>] = <MAT2>[<counter3>, <counter4>].real + <SCALAR>

def <counter1>(<new2>, <new3>=<num>):
    <inner>
    return <new2>
<new> = <counter1>(<value>)

def <counter1>(<new2>):
    nonlocal <ARR3>, <NUM4>
    <ARR3>, <new2> = <new2>, <ARR3>
    <NUM4> += 1
    return <new2>
for <new> in <range>:
    <ARR> = <counter1>(<view>)
    <loop>

for <new1> in <range>:
    <VEC2>[<new1> % 2 :] += <new1>
    <VEC2>, <VEC3> = <VEC3>, <vec>
    <loop>

<new1>, <new2> = <view>, <num>
for <new> in <range>:
    <loop>
    <new1>, <new2> = <view>, <new1>[<end>]
    <loop>

<new1>, <new2> = <obj>, <obj>
for <new> in <range>:
    <loop>
    <new1>.s = <new2>.s + 1
    <new1>, <new2> = <new2>, <new1>

for <new>, (<new>, <new>) in enumerate(zip((x + <num> for x in <vec>), <range>)):
    <loop>

<new1> = [<view>, <view>]
<counter2> = zip(<new1>, <nums>)
<body>
<new1>[0] = <view>
<new> = [x[<end>] + y for x, y in <counter2>]

<counter1> = lambda: <value>
<body>
<new> = <counter1>()

def <counter1>(*<new2>, **<new3>):
    if <cond>:
        return <new2>[0]
    <inner>
    return <new3>["u"]
<new> = <counter1>(<view>, <view>, u=<view>, s=<num>)
""")

UNCONDITIONAL_COMPOUND = _paragraphs("""
<new1> = []
for <new2> in range(3):
    <new1>.append(<VEC>[<new2>] + <num>)
""")
