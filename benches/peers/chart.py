"""Draws the comparison, with one small panel for each row."""

from pathlib import Path
from statistics import median

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from contestants import APIS
from results import CONTESTANTS, Result, number

COLUMNS = 3
COLOURS = {
    "Tidewire": "#0b6fc2",
    "Engine": "#62aee8",
    "UCX": "#d98a1f",
    "Mooncake": "#9a62b3",
    "bare": "#a9b1ba",
}
INK = "#1f2328"
# The bare loop's bar is cut short if it is this many times as long as any other.
BARE_MAX = 3


def draw(results: list[Result], path: Path) -> None:
    """Write the format that the suffix names. Its own white ground suits light and dark pages."""
    lines = -(-(len(results) + 1) // COLUMNS)
    with mpl.rc_context({"font.size": 9, "text.color": INK, "svg.hashsalt": "tidewire"}):
        figure = Figure(figsize=(9.6, 1.55 * lines), facecolor="white")
        figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.08)
        panels = [figure.add_subplot(lines, COLUMNS, 1 + at) for at in range(len(results) + 1)]
        for axes, result in zip(panels, results, strict=False):
            draw_row(axes, result)
        note = "Medians, with the least and the most.\nTwo processes on one machine.\n"
        note += "“Tidewire” is a Worker.\n"
        panels[-1].text(0, 0.5, note + "“bare” is a C loop with no library.", va="center")
        panels[-1].set_axis_off()
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def draw_row(axes: Axes, result: Result) -> None:
    """Draw a bar for each contestant."""
    names = [name for name in CONTESTANTS if name in result.entries]
    longest = max(max(result.figures(name)) for name in names if name != "bare")
    for place, name in enumerate(names):
        figures = result.figures(name)
        middle, most = median(figures), max(figures)
        if middle > BARE_MAX * longest:
            axes.barh(place, longest * 1.2, height=0.72, color=COLOURS[name])
            axes.text(0, place, f" {number(middle)}, off the scale", va="center")
            continue
        axes.barh(place, middle, height=0.72, color=COLOURS[name])
        axes.hlines(place, min(figures), most, color=INK, linewidth=0.8)
        weight = "bold" if name in APIS else "normal"
        axes.text(most, place, f" {number(middle)}", va="center", weight=weight)
    better = "less" if result.row.work.kind == "latency" else "more"
    axes.set_title(result.row.name, loc="left", fontsize=9.5, weight="bold", pad=13)
    hint = f"{result.row.unit}, {better} is better"
    axes.text(0, 1.02, hint, transform=axes.transAxes, color="#59636e", fontsize=8, va="bottom")
    axes.set_yticks(range(len(names)), names, color=INK)
    axes.set(xticks=[], xlim=(0, axes.get_xlim()[1] * 1.2), ylim=(max(len(names), 4) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
