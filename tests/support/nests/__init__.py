"""C++ programs that run random contractions or sparse products through the native kernels. Each documents its usage."""

import subprocess
from pathlib import Path

from libnodes_expansions import native

from libnodes.extend import INCLUDE


def build(compiler, number, flags, name="contractions.cpp"):
    """Build a program for one C++ number type, in the working directory."""
    source, program = Path(__file__).with_name(name), Path("nests").absolute()
    options = ["-std=c++20", "-fopenmp", "-w", f"-DNUMBER={number}", *flags]
    folders = ["-I", Path(native.__file__).parent, "-I", INCLUDE, "-I", source.parent]
    subprocess.run([compiler, *options, *folders, source, "-o", program], check=True)
    return program
