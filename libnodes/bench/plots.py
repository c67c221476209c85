"""Plots results with matplotlib."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .results import Result

_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class Chart:
    """One plot. Each series maps numbers or names to values, and `key` and `value` label the two axes."""

    title: str
    key: str
    value: str
    series: Mapping[str, Mapping[Any, float]]

    @property
    def keys(self) -> list[Any]:
        return list(dict.fromkeys(key for points in self.series.values() for key in points))


def require(path: Path) -> None:
    """Raise ValueError unless a plot can be saved under this name."""
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"the name of a plot must end in {', '.join(_SUFFIXES)}, which {path} does not")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise ValueError("plots need matplotlib: pip install 'libnodes[plots]'") from None


def chart(results: Sequence[Result]) -> Chart:
    """One benchmark's times along its longest axis, with a series for each combination of the others."""
    names = results[0].axes
    along = max(names, key=lambda n: (len({r.axes[n] for r in results}), not isinstance(names[n], str)), default="")
    series: dict[str, dict[Any, float]] = {}
    for result in results:
        if result.seconds:
            name = " ".join(f"{name}={value}" for name, value in result.axes.items() if name != along)
            series.setdefault(name or result.benchmark, {})[result.axes.get(along, "")] = result.seconds
    return Chart(results[0].benchmark, along, "seconds", series)


def draw(charts: Sequence[Chart], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    charts = [chart for chart in charts if chart.series]
    heights = [max(2.6, 1 + 0.17 * len(chart.keys)) if _has_names(chart) else 3.5 for chart in charts]
    with rc_context({"font.size": 8, "text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "libnodes"}):
        figure = Figure((7.5, sum(heights) or 1), layout="constrained")
        if charts:
            for chart, (axes,) in zip(charts, figure.subplots(len(charts), squeeze=False, height_ratios=heights)):
                _draw(chart, axes)
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _has_names(chart: Chart) -> bool:
    return any(isinstance(key, str) for key in chart.keys)


def _draw(chart: Chart, axes: Any) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    keys = chart.keys
    for (name, points), marker in zip(chart.series.items(), itertools.cycle("osD^vPX")):
        if _has_names(chart):
            axes.plot(list(points.values()), [keys.index(key) for key in points], marker, ms=4, alpha=0.8, label=name)
        else:
            axes.plot(*zip(*sorted(points.items())), marker=marker, ms=4, label=name)
    if _has_names(chart):
        axes.set(xscale="log", xlabel=chart.value, yticks=range(len(keys)), yticklabels=keys, ylim=(len(keys), -1))
        logarithmic = [axes.xaxis]
    else:
        is_wide = 0 < 8 * min(keys) <= max(keys)
        axes.set(xscale="log" if is_wide else "linear", yscale="log", xlabel=chart.key, ylabel=chart.value)
        logarithmic = [axes.yaxis, *[axes.xaxis] * is_wide]
    for axis in logarithmic:
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
    axes.set_title(chart.title)
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
