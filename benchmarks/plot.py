"""The plot of mAP50-95 against time. This runs in the peers' environment, which has Matplotlib."""

import math

from benchmarks.measure import Run, serve

SIDES = {"yolotf, from YOLOX-Nano": "#0b6fb8", "Ultralytics, from COCO weights": "#d9772b"}
COLUMNS = 3


def measure(points: dict[str, list[list[Run]]], output: str) -> Run:
    """Takes, for each set, pairs of our run and the peer's. Each point is a whole run, with its own schedule."""
    from matplotlib.figure import Figure

    rows = math.ceil(len(points) / COLUMNS)
    figure = Figure((8, 0.7 + 1.9 * rows), layout="constrained")
    for place, (name, pairs) in enumerate(points.items(), 1):
        axes = figure.add_subplot(rows, COLUMNS, place)
        for (label, colour), runs in zip(SIDES.items(), zip(*pairs, strict=True), strict=True):
            seconds, scores = zip(*sorted((run["seconds"], run["ap"]) for run in runs), strict=True)
            axes.plot(seconds, scores, "o-", color=colour, label=label if place == 1 else None)
        middle = sum(axes.get_ylim()) / 2
        axes.set(title=name, xlim=(0, None), ylim=(middle - 0.125, middle + 0.125))
        axes.grid(alpha=0.2)
    figure.supxlabel("Seconds of the whole process", fontsize=10)
    figure.supylabel("mAP50-95", fontsize=10)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(output, dpi=110)
    return {}


if __name__ == "__main__":
    serve(measure)
