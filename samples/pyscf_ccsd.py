"""The CCSD energy of water in PySCF, with its own einsum and then with ours. It needs `pip install pyscf`."""

import sys
import time
from unittest import mock

import libnodes

try:
    from pyscf import gto, lib, scf
    from pyscf.cc import rccsd
except ImportError:
    print("PySCF was not found; install it with `pip install pyscf`", file=sys.stderr)
    sys.exit(3)

water = gto.M(atom="O 0 0 0; H 0 -0.757 0.587; H 0 0.757 0.587", basis="aug-cc-pvdz", verbose=0)
field = scf.RHF(water).run()
integrals = rccsd.RCCSD(field).ao2mo()


def timed(einsum):
    """The seconds and the energy of one solve, with `einsum` in place of the `lib.einsum` that PySCF calls."""
    with mock.patch.object(lib, "einsum", einsum):
        start = time.perf_counter()
        energy, _, _ = rccsd.RCCSD(field).kernel(eris=integrals)
        return time.perf_counter() - start, energy


turns = [[timed(lib.einsum), timed(libnodes.einsum)] for _ in range(3)]
(their_time, their_energy), (our_time, our_energy) = map(min, zip(*turns))
assert abs(our_energy - their_energy) < 1e-10
print(f"PySCF:    {their_energy:.10f} hartree in {their_time:.2f} s")
print(f"libnodes: {our_energy:.10f} hartree in {our_time:.2f} s")
