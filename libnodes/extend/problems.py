"""The descriptions that `site.problem` gives for the remaining nodes, and the base classes of those nodes."""

from ..nodes.arrangement import Arranged, Arrangement
from ..nodes.decompositions import Decomposer
from ..nodes.fused import FusedProblem
from ..nodes.pointwise import PointwiseProblem
from ..nodes.solvers import Solver
from ..planning.contraction import Coefficient
from ..planning.decompositions import Decomposition, Eigh, Qr, Substitution, Svd
from ..planning.sparse import COLUMN, MALFORMED, ROW, Diagonal, SparseProduct
from ..planning.transform import Transform
from ..planning.traversal import RELATIONS, Binning, Ranking, Traversal

__all__ = [
    "COLUMN",
    "MALFORMED",
    "RELATIONS",
    "ROW",
    "Arranged",
    "Arrangement",
    "Binning",
    "Coefficient",
    "Decomposer",
    "Decomposition",
    "Diagonal",
    "Eigh",
    "FusedProblem",
    "PointwiseProblem",
    "Qr",
    "Ranking",
    "Solver",
    "SparseProduct",
    "Substitution",
    "Svd",
    "Transform",
    "Traversal",
]
