"""The plot of the comparison with Kueue: the median time of a decision, ours with its audit."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.tables import OUTCOME_NAMES, Figures, beside_kueue, cluster_name, duration

_KUEUE_COLOUR, _OUR_COLOUR = "#d55e00", "#0072b2"
# Fixed ids and no date, so that the same figures give the same file.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False}


def draw(figures: Figures, path: Path) -> None:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(10, 4.2), layout="constrained")
        panels = figure.subplots(1, 2, sharey=True)
        for panel, kind in zip(panels, OUTCOME_NAMES, strict=True):
            _draw_panel(panel, kind, figures)
        names = [cluster_name(row, measured) for row, measured in figures["rows"].items()]
        panels[0].set_yticks(range(len(names)), names)
        panels[0].set(ylabel="Cluster and nodes", ylim=(len(names) - 0.5, -0.8))
        figure.legend(
            *panels[0].get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=2
        )
        figure.savefig(path, metadata={"Date": None})


def _draw_panel(panel: Axes, kind: str, figures: Figures) -> None:
    rows = [measured[kind] for measured in figures["rows"].values()]
    theirs, ours = ([row[key] for row in rows] for key in ("kueue_seconds", "audited_seconds"))
    lines = range(len(rows))
    panel.hlines(lines, ours, theirs, color="#b0b0b0")
    panel.plot(ours, lines, "o", color=_OUR_COLOUR, label="Slicewright, search and audit")
    panel.plot(theirs, lines, "s", color=_KUEUE_COLOUR, label=f"Kueue {figures['kueue_version']}, tuned")
    for line, row, one, other in zip(lines, rows, theirs, ours, strict=True):
        panel.text((one * other) ** 0.5, line - 0.15, beside_kueue(row), ha="center", weight="bold")
    panel.set(title=OUTCOME_NAMES[kind], xscale="log", xlabel="Median time for one decision", xmargin=0.12)
    panel.xaxis.set_major_formatter(lambda seconds, _: duration(seconds).replace(".0", ""))
    panel.minorticks_off()
    panel.grid(axis="x", color="#e5e5e5")
