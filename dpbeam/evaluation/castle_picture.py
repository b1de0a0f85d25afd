"""Draws CASTLE's clusters and tuples. The picture shows single rows, so it is not private."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from dpbeam.algorithms.anonymizing.boxes import BLANK, Point
from dpbeam.algorithms.anonymizing.castle import Release
from dpbeam.descriptors.axes import Axis, Quantity, Words
from dpbeam.descriptors.column_spec import DATETIMES
from dpbeam.errors import UserError
from dpbeam.evaluation.pictures import format_of
from dpbeam.formats.files import explained
from dpbeam.pipelines.anonymize.job import Scene

_DEFAULT_PATH = "dpbeam-clusters.png"
_MOST_TICKS, _LONGEST_LABEL = 20, 24


def check_can_show(path: str | None) -> None:
    path = _DEFAULT_PATH if path is None else path
    format_of(path)
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise UserError(f"The folder of {path} does not exist. Make it, or choose another path.")


class _Direction:
    """One side of the plot: a quantity, a category, or with neither, the order of arrival."""

    def __init__(self, axis: Axis | None, place: int, points: Sequence[Point]) -> None:
        self._axis, self._place = axis, place
        words = {point.words[place] for point in points} if isinstance(axis, Words) else set()
        rank = axis.hierarchy.rank if isinstance(axis, Words) and axis.hierarchy else str
        self._ranks = {word: n for n, word in enumerate(sorted(sorted(words), key=rank))}

    def of(self, points: Sequence[Point]) -> np.ndarray:
        if isinstance(self._axis, Quantity):
            values = np.array([point.numbers[self._place] for point in points])
            return np.where(values == BLANK, np.nan, values)
        if self._axis is None:
            return np.array([point.position for point in points], float)
        return np.array([self._ranks[point.words[self._place]] for point in points], float)

    def span(self, points: Sequence[Point], release: Release | None) -> tuple[float, float]:
        if release and isinstance(self._axis, Quantity):
            low, high = release.group.box.low[self._place], release.group.box.high[self._place]
            return (np.nan, np.nan) if high == BLANK else (low, high)
        values = self.of(points)
        return values.min(), values.max()

    def label(self, ruler: Any) -> None:
        axis = self._axis
        ruler.set_label_text(axis.name if axis else "order of arrival", parse_math=False)
        if isinstance(axis, Words):
            words = list(self._ranks)[:: -(-len(self._ranks) // _MOST_TICKS) or 1]
            labels = [word[:_LONGEST_LABEL] or "(blank)" for word in words]
            ruler.set_ticks([self._ranks[word] for word in words], labels, parse_math=False)
        elif axis and axis.kind in DATETIMES:
            plain = Quantity(name=axis.name, kind=axis.kind)
            ruler.set_major_formatter(
                lambda value, _: plain.write(plain.clamp(np.array([value])), True)[0].as_py()
            )
        else:
            return
        if ruler.axis_name == "x":
            ruler.set_tick_params(labelrotation=90)


def _draw(figure: Any, scene: Scene) -> None:
    from matplotlib.patches import Rectangle

    points = [p for part in (*scene.open, *(r.points for r in scene.released)) for p in part]
    sides: list[tuple[Axis | None, int]] = []
    for kind in (Quantity, Words):
        sides += [(a, n) for n, a in enumerate(a for a in scene.axes if isinstance(a, kind))]
    x, y = (_Direction(*side, points) for side in [*sides, (None, 0)][:2])
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    colours: dict[int, str] = {}

    def show(plot: Any, members: list[Point], release: Release | None, dots: bool) -> None:
        name = id(release.group if release else members)
        is_new = name not in colours
        colour = colours.setdefault(name, f"C{len(colours) % 10}")
        (x0, x1), (y0, y1) = x.span(members, release), y.span(members, release)
        if is_new and not np.isnan(x0 + y0):
            plot.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, ec=colour, alpha=0.6))
        if dots:
            plot.plot(x.of(members), y.of(members), ".", color=colour, markersize=4)

    for members in scene.open:
        show(left, members, None, dots=True)
    for release in scene.released:
        show(right, release.points, release, dots=scene.history)
    left.set_title("Open clusters, and the rows that waited at the end")
    right.set_title(
        "Published groups and their rows" if scene.history else "The last groups published"
    )
    for plot in (left, right):
        plot.autoscale_view()
        x.label(plot.xaxis)
    y.label(left.yaxis)
    figure.suptitle("This picture shows single rows. Do not publish it.", fontsize="medium")


def _has_screen() -> bool:
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ):
        return False
    import matplotlib

    return matplotlib.get_backend().lower() not in ("agg", "pdf", "ps", "svg", "cairo", "pgf")


def show_scene(scene: Scene, path: str | None) -> str | None:
    """Draws on the screen if there is one and `path` is None. Otherwise returns the file."""
    shape: dict[str, Any] = {"figsize": (12, 5.5), "layout": "constrained"}
    if path is None and _has_screen():
        from matplotlib import pyplot

        _draw(pyplot.figure(**shape), scene)
        pyplot.show()
        return None
    from matplotlib.figure import Figure

    _draw(figure := Figure(**shape), scene)
    path = path or _DEFAULT_PATH
    with explained("write", path):
        figure.savefig(path)
    return path
