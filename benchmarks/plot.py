"""The plot of AP50 against time. This runs in the peers' environment, which has Matplotlib."""

from benchmarks.measure import Run, serve

TITLES = {"quick": "yolotf, quick.flags", "full": "yolotf, bccd.flags", "peer": "Ultralytics YOLO11n"}


def measure(curves: dict[str, list[list[list[float]]]], goal: float, output: str) -> Run:
    from matplotlib.figure import Figure

    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    for colour, (name, seeds) in enumerate(curves.items()):
        for seed, curve in enumerate(seeds):
            axes.plot(*zip(*curve, strict=True), f"C{colour}.-", lw=1, ms=3, label=None if seed else TITLES[name])
    axes.axhline(goal, color="grey", ls=":", label=f"AP50 {goal}")
    axes.set(xscale="log", ylim=(0.5, 0.95), xlabel="Seconds of training", ylabel="AP50 on BCCD's test list")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.2, which="both")
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    figure.savefig(output, dpi=110)
    return {}


if __name__ == "__main__":
    serve(measure)
