# /// script
# dependencies = ["matplotlib"]
# ///
"""Draws the figures that `benchmarks.cost --json` wrote: uv run benchmarks/chart.py FIGURES.json CHART.png"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

PEERS = {
    "nginx": "nginx",
    "relay": "bare relay",
    "waybill": "Waybill",
    "litellm": "LiteLLM",
    "contextforge": "ContextForge",
}
PANELS = {
    "task": ("CPU per blocking task, ms", 1000),
    "latency": ("Added latency, ms", 1000),
    "event-20000": ("CPU per streamed event, µs", 1),
    "stream": ("Memory per held stream, KiB", 1),
}


def draw(figures):
    chart = Figure(figsize=(9, 4.4), layout="constrained")
    for axes, (name, (title, unit)) in zip(chart.subplots(2, 2).flat, PANELS.items(), strict=True):
        shown = {label: figures[peer][name] / unit for peer, label in PEERS.items() if name in figures.get(peer, ())}
        colours = ["#2f5bd8" if label == "Waybill" else "#b4bac4" for label in shown]
        axes.bar_label(axes.barh(list(shown), list(shown.values()), color=colours), fmt="%.3g", padding=4)
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.set(xticks=[], xmargin=0.15)
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    return chart


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text())).savefig(sys.argv[2], dpi=130)
