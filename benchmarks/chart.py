"""The bursts as bars, a panel for each size."""

from statistics import median

OURS, OTHERS = "#1f6fb2", "#a5abb3"


def draw(bursts, path):
    # Only the benchmarks' own environment has matplotlib.
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5 * len(bursts), 3.4), layout="constrained")
    panels = figure.subplots(1, len(bursts), squeeze=False)[0]
    for axes, (size, subjects) in zip(panels, bursts.items(), strict=True):
        cells = sorted(((*_bar(figures), name) for name, figures in subjects.items()), reverse=True)
        seconds, labels, names = zip(*cells, strict=True)
        bars = axes.barh(names, seconds, color=[OURS if "tempus" in name else OTHERS for name in names])
        axes.bar_label(bars, labels, padding=3)
        axes.set(title=f"{size} jobs due at once", xlabel="seconds until the last is sent")
        axes.margins(x=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.hashsalt": "tempus", "svg.fonttype": "none"}):  # The same figures, the same file.
        figure.savefig(path, metadata={"Date": None})


def _bar(figures):
    if any(figures["missing"]):
        return max(figures["last_s"]), f"over {max(figures['last_s']):.0f}"
    return median(figures["last_s"]), f"{median(figures['last_s']):.2f}"
