"""Adds BLIS as an implementation from outside the package, and runs the conformance matrix on it.

In a package of your own, name the module in the entry-point group `libnodes.expansions`.
"""

import ctypes.util
import sys

import numpy as np

from libnodes import available, blas, extend, testing


class BLIS(extend.HostBlasEnvironment):
    headers = ["blis.h"]
    cmake_libraries = ["blis"]
    advice = "install it with `apt install libblis-dev`"

    @classmethod
    def find(cls):
        name = ctypes.util.find_library("blis")
        return extend.Installation(name) if name else None


class BlisExpansion(extend.HostBlasExpansion):
    name = "BLIS"
    environments = [BLIS]

    def gemm(self, site):
        """C++ that runs one GEMM, `g`. The planner does the rest: the order, the batches and any copies."""
        types = {"f": ("s", "float"), "d": ("d", "double"), "F": ("c", "scomplex"), "D": ("z", "dcomplex")}
        letter, ctype = types[site.node.dtype(site).char]
        return f"""
            const trans_t ops[] = {{BLIS_NO_TRANSPOSE, BLIS_TRANSPOSE, BLIS_CONJ_TRANSPOSE}};
            bli_{letter}gemm(ops[int(g.op_a)], ops[int(g.op_b)], g.m, g.n, g.k, ({ctype}*)&g.alpha,
                             ({ctype}*)g.a, 1, g.lda, ({ctype}*)g.b, 1, g.ldb,
                             ({ctype}*)&g.beta, ({ctype}*)g.c, 1, g.ldc);"""


extend.register(blas, BlisExpansion())

if __name__ == "__main__":
    if "BLIS" not in available(blas):
        print(BLIS.missing(), file=sys.stderr)
        sys.exit(3)
    cases = testing.product_cases([np.float32, np.float64, np.complex64, np.complex128])
    cases = cases if "--all" in sys.argv else cases[::23]
    testing.assert_conforms("BLIS", cases)
    print(f"BLIS passes {len(cases)} cases of the conformance matrix.")
