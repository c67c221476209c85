"""The library of scans, selections, reductions, sorts, partitions, histograms and transposing copies."""

from typing import TYPE_CHECKING, Any

from .nodes.histogram import Histogram
from .nodes.partition import OrderStatistics, Partition
from .nodes.permute import Permute
from .nodes.primitive import PRIMITIVES as _PRIMITIVES
from .nodes.reduce import Reduce
from .nodes.scan import Scan
from .nodes.select import Select
from .nodes.sort import Sort

__all__ = ["Histogram", "OrderStatistics", "Partition", "Permute", "Reduce", "Scan", "Select", "Sort"]

if TYPE_CHECKING:
    default_implementation: str | None
    environments: Any

_PRIMITIVES.publish(__name__)
