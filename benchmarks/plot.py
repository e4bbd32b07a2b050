"""The plot of the comparison with Kueue: the median time of a decision, ours with its audit."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.peers import seconds_with_audit
from benchmarks.scenarios import TPU_SIZES
from benchmarks.tables import OUTCOME_NAMES, Figures, beside_kueue, duration

_KUEUE_COLOUR, _OUR_COLOUR = "#d55e00", "#0072b2"
# Fixed ids and no date, so that the same figures give the same file.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False}


def draw(figures: Figures, path: Path) -> None:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, 4.2), layout="constrained")
        panels = figure.subplots(1, 2, sharey=True)
        for panel, kind in zip(panels, OUTCOME_NAMES, strict=True):
            _draw_panel(panel, kind, figures)
        panels[0].set_ylabel("Median time for one decision")
        panels[0].legend(frameon=False, loc="upper left")
        figure.savefig(path, metadata={"Date": None})


def _draw_panel(panel: Axes, kind: str, figures: Figures) -> None:
    rows = [figures["rows"][str(nodes)][kind] for nodes in TPU_SIZES]
    theirs, ours = [row["kueue_seconds"] for row in rows], [seconds_with_audit(row) for row in rows]
    panel.plot(
        TPU_SIZES,
        theirs,
        "o-",
        color=_KUEUE_COLOUR,
        label=f"Kueue {figures['kueue_version']}, default settings",
    )
    panel.plot(TPU_SIZES, ours, "o-", color=_OUR_COLOUR, label="Slicewright, search and audit")
    for nodes, row, one, other in zip(TPU_SIZES, rows, theirs, ours, strict=True):
        panel.text(nodes, (one * other) ** 0.5, beside_kueue(row), ha="center", va="center", weight="bold")
    panel.set(
        title=OUTCOME_NAMES[kind],
        xscale="log",
        yscale="log",
        xlabel="Synthetic TPU7x nodes, 97% in use",
        xmargin=0.25,
    )
    panel.set_xticks(TPU_SIZES, [f"{nodes:,}" for nodes in TPU_SIZES])
    panel.yaxis.set_major_formatter(lambda seconds, _: duration(seconds).replace(".0", ""))
    panel.minorticks_off()
    panel.grid(axis="y", color="#e5e5e5")
