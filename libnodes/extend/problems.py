"""The descriptions that `site.problem` gives for the remaining nodes, and the base classes of those nodes."""

from ..nodes.arrangement import Arranged, Arrangement
from ..nodes.attention import AttentionProblem
from ..nodes.decompositions import Decomposer
from ..nodes.fused import FusedProblem
from ..nodes.pointwise import PointwiseProblem
from ..nodes.solvers import Solver
from ..planning.attention import MAXIMUM, PRODUCT, TOTAL, Attending, SimpleScore
from ..planning.contraction import Coefficient
from ..planning.decompositions import Decomposition, Det, Eigh, Qr, Substitution, Svd
from ..planning.sparse import COLUMN, MALFORMED, ROW, Diagonal, SparseProduct
from ..planning.transform import Transform
from ..planning.traversal import RELATIONS, Binning, PartialSorting, Traversal

__all__ = [
    "COLUMN",
    "MALFORMED",
    "MAXIMUM",
    "PRODUCT",
    "RELATIONS",
    "ROW",
    "TOTAL",
    "Arranged",
    "Arrangement",
    "Attending",
    "AttentionProblem",
    "Binning",
    "Coefficient",
    "Decomposer",
    "Decomposition",
    "Det",
    "Diagonal",
    "Eigh",
    "FusedProblem",
    "PartialSorting",
    "PointwiseProblem",
    "Qr",
    "SimpleScore",
    "Solver",
    "SparseProduct",
    "Substitution",
    "Svd",
    "Transform",
    "Traversal",
]
