"""What the passes guarantee to the code that lowers a program to an SDFG."""

import numpy as np

from libnodes.ir.builder import Builder
from libnodes.ir.formulas import Load
from libnodes.ir.operations import IrProgram, Point, walk
from libnodes.ir.passes import prepared


def test_a_reference_that_no_path_sets_gets_a_target():
    builder, dtype = Builder(), np.dtype(float)
    argument, reference = builder.buffer("argument", dtype, [3]), builder.buffer("reference", dtype, [3])
    with builder.when(builder.equal(symbol := builder.declare(), 1)):
        builder.compute(argument.whole, Load(reference.whole, dtype))
    program = prepared(IrProgram(builder.place.body, [argument], [symbol], []))
    assert [x.reference for x in walk(program.body) if isinstance(x, Point)] == [reference]
