"""The page's charts."""

from benchmarks.figures import LABELS, number
from benchmarks.page import BURSTS, CALLS, TASKS, burst_size

OURS, OTHERS = "#1f6fb2", "#a5abb3"


def draw_all(figures, folder):
    """A chart whose figures are gone is removed."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, draw, cases in (
        ("tasks", _tasks, ["tasks"]),
        ("burst", _bursts, BURSTS),
        ("history", _history, ["history"]),
    ):
        path = folder / f"{name}.svg"
        path.unlink(missing_ok=True)
        if measured := [case for case in cases if case in figures.cases]:
            _save(draw, figures, measured, path)


def _save(draw, figures, cases, path):
    # Only the benchmarks' own environment has matplotlib.
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    draw(figure, figures, cases)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.hashsalt": "tempus", "svg.fonttype": "none"}):  # The same figures, the same file.
        figure.savefig(path, metadata={"Date": None})


def _bars(axes, values, texts, best_is_largest):
    subjects = sorted(values, key=values.get, reverse=not best_is_largest)  # from the bottom up
    colours = [OURS if subject.startswith("tempus") else OTHERS for subject in subjects]
    bars = axes.barh([LABELS[each] for each in subjects], [values[each] for each in subjects], color=colours)
    axes.bar_label(bars, [texts[each] for each in subjects], padding=3)
    axes.margins(x=0.25)


def _tasks(figure, figures, _):
    for axes, column in zip(figure.subplots(1, 2), (CALLS, TASKS), strict=True):
        values = figures.by_subject(column.case, column.measure)
        _bars(axes, values, {subject: number(value) for subject, value in values.items()}, True)
        axes.set(title=column.head, xlabel="more is better")


def _bursts(figure, figures, cases):
    for axes, case in zip(figure.subplots(1, len(cases), squeeze=False)[0], cases, strict=True):
        values = figures.by_subject(case, "last_s")
        texts = {subject: number(value) for subject, value in values.items()}
        for subject in values:
            if any(figures.samples(case, "missing", subject)):
                values[subject] = figures.get(case, "last_s", subject, max)
                texts[subject] = f"over {values[subject]:.0f}"
        _bars(axes, values, texts, False)
        axes.set(
            title=f"{burst_size(figures, case):,} jobs due at once", xlabel="seconds until the last is sent"
        )


def _history(figure, figures, _):
    axes = figure.subplots()
    for measure, label, colour in (("table_mb", "tables", OURS), ("index_mb", "indexes", OTHERS)):
        sizes = figures.samples("history", measure)
        axes.plot(range(1, len(sizes) + 1), sizes, label=label, color=colour, linewidth=2)
    axes.set(xlabel="seconds at full rate", ylabel="MB", xlim=0, ylim=0)
    axes.legend(frameon=False)
