"""The rows that have a peer, as one chart."""


def draw(rows, file):
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    costs = [row for row in rows if row.limit and not row.more_is_better]
    rows = [row for row in costs if "sqlite" in row.against.lower()][::-1]
    labels = [f"{row.work} / {row.against}".replace("`", "") for row in rows]
    colours = ["#1a7f37" if row.ratio <= 1 else "#bc4c00" for row in rows]
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "apeira", "font.size": 9}
    figure, axes = pyplot.subplots(figsize=(9, 0.28 * len(rows) + 1), layout="constrained")
    axes.barh(labels, [row.ratio - 1 for row in rows], left=1, color=colours, height=0.6)
    axes.set(xscale="log", xlabel="Apeira's cost as a multiple of the peer's. Left of 1, it wins.")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.margins(y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, metadata={"Date": None, "Creator": None})
