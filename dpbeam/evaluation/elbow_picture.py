"""The elbow curve of a clustering, as a picture."""

import functools
import io
from collections.abc import Callable

from dpbeam.algorithms.kmeans.clusters import Clusters
from dpbeam.evaluation.pictures import format_of

_UNDATED = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


def _draw_elbow(format: str, model: Clusters) -> bytes:
    from matplotlib.figure import Figure

    ks, costs = (column.to_pylist() for column in model.elbow().columns[:2])
    curve, chosen = dict(zip(ks, costs, strict=True)), len(model.sizes)
    figure = Figure(figsize=(6, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.plot(list(curve), list(curve.values()), "o-")
    axes.plot(chosen, curve[chosen], "o", ms=14, mfc="none", label=f"released: k = {chosen}")
    axes.set(xlabel="clusters, k", ylabel="NICV of the noisy summary", ylim=(0, None))
    axes.locator_params("x", integer=True)
    axes.legend()
    picture = io.BytesIO()
    figure.savefig(picture, format=format, metadata=_UNDATED[format])
    return picture.getvalue()


def elbow_painter(path: str) -> Callable[[Clusters], bytes]:
    """A function that draws the curve. What it could not draw is refused now, at no cost."""
    return functools.partial(_draw_elbow, format_of(path))
