"""Draws accuracy against ε."""

import io

import pandas as pd
from matplotlib.figure import Figure

from dpbeam.evaluation.study.curve import MAJORITY, METHODS, NO_PRIVACY, TITLES

_STYLES = (("#999999", "x"), ("#0072B2", "o"), ("#009E73", "^"), ("#56B4E9", "s"), ("#D55E00", "D"))


def draw(curve: pd.DataFrame, name: str) -> bytes:
    """A PNG with a panel for each model. A point that failed is a gap."""
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    panels = figure.subplots(1, curve["model"].nunique(), sharey=True, squeeze=False)[0]
    ticks = sorted(curve["epsilon"].dropna().unique())
    for panel, (model, own) in zip(panels, curve.groupby("model", sort=False), strict=True):
        for method, (colour, marker) in zip(METHODS, _STYLES, strict=True):
            line, label = own[own["method"] == method], TITLES[method]
            panel.plot(line["epsilon"], line["accuracy"], color=colour, marker=marker, label=label)
            lows, highs = line["accuracy_min"], line["accuracy_max"]
            panel.fill_between(line["epsilon"], lows, highs, color=colour, alpha=0.12, linewidth=0)
        for method, dashes in ((NO_PRIVACY, "--"), (MAJORITY, ":")):
            for level in own.loc[own["method"] == method, "accuracy"].dropna():
                panel.axhline(level, color="black", linestyle=dashes, linewidth=1, label=method)
        panel.set(xscale="log", xlabel="ε (smaller is more private)", title=model)
        panel.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        panel.minorticks_off()
    panels[0].set_ylabel("Accuracy on real rows")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.suptitle(f"{name}: mean and range over the folds", parse_math=False)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
