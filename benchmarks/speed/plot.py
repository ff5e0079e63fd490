"""Draw saved figures: `python -m benchmarks.speed.plot FIGURES IMAGE`."""

import json
import sys
from pathlib import Path

from matplotlib import pyplot, rcParams

from benchmarks.speed.workloads import WORKLOADS

BARS = {"echoless": ("Echoless", "#1f6f8b", -0.2), "quix": ("Quix Streams", "#b9b4a8", 0.2)}

found = json.loads(Path(sys.argv[1]).read_text())
rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
figure, axes = pyplot.subplots(figsize=(7, 3.4), layout="constrained")
for kind, (label, colour, shift) in BARS.items():
    rates = [found[name][kind]["rate"] for name in WORKLOADS]
    bars = axes.barh([place + shift for place in range(len(rates))], rates, 0.38, label=label, color=colour)
    axes.bar_label(bars, fmt=lambda rate: f"{round(rate, -2):,.0f}", padding=3)
axes.set_yticks(range(len(WORKLOADS)), WORKLOADS)
axes.set_xlabel("Events a second, one worker, exactly once")
axes.invert_yaxis()
axes.margins(x=0.12)
figure.legend(loc="outside upper center", ncols=2, frameon=False)
figure.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})
