"""Each set's mAP50-95, ours beside the peer's. This runs in the peers' environment, which has Matplotlib."""

from benchmarks.measure import Row, Run, serve

SIDES = {"ours": ("yolotf", "#0b6fb8", -0.2), "theirs": ("Ultralytics, from COCO weights", "#d9772b", 0.2)}


def measure(panels: dict[str, list[Row]], output: str) -> Run:
    """Takes what `accuracy.plotted_panels` gives."""
    from matplotlib.figure import Figure

    figure = Figure((8, 3 * len(panels)), layout="constrained")
    for axes, (title, rows) in zip(figure.subplots(len(panels), squeeze=False).flat, panels.items(), strict=True):
        for side, (label, colour, offset) in SIDES.items():
            places, scores = [place + offset for place in range(len(rows))], [row[side] for row in rows]
            axes.bar_label(axes.bar(places, scores, 0.38, color=colour, label=label), fmt="%.2f", fontsize=9)
        axes.set_xticks(range(len(rows)), [f"{row['set']}\n{row['seconds']:.0f} s each" for row in rows])
        axes.set(title=title, ylim=(0, 1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper left", frameon=False)
    figure.savefig(output, dpi=110)
    return {}


if __name__ == "__main__":
    serve(measure)
