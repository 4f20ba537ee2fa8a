"""The chart of a suggestion: its k-distance curves and its eps trials."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from pgdbscan.common.parameters import parse_distance
from pgdbscan.postgres.eps_selection import Sweep, select_best_sweep

_MIN_TICK_SPACING = 0.06  # as a fraction of the axis


def draw_suggestion(title: str, unit: str | None, sweeps: list[Sweep]) -> Figure:
    is_single = len(sweeps) == 1
    figure = Figure((11, 4.5) if is_single else (14, 5), layout="constrained")
    figure.suptitle(title)
    curve_axes, *sweep_axes = figure.subplots(1, 2 if is_single else 3)
    suggested_eps = parse_distance("eps", select_best_sweep(sweeps).choice.eps)[0]
    eps_label = f"eps ({unit or 'coordinate units'})"

    for sweep in sweeps:
        curve_axes.plot(np.linspace(0, 100, len(sweep.curve)), sweep.curve, label=sweep.name)
    curve_axes.axhline(suggested_eps, color="black", linestyle=":")
    y_range = 0, 1.2 * max(_list_eps_values(sweep)[-1] for sweep in sweeps)
    curve_axes.set(title="k-distance", xlabel="% of rows that are core", ylabel=eps_label, ylim=y_range)

    for axes in sweep_axes:
        axes.axvline(suggested_eps, color="black", linestyle=":")
        axes.set(xscale="log", xlabel=eps_label)
    sweep_axes[0].set(ylabel="% of rows", ylim=(0, 100))
    if is_single:
        _draw_single_sweep(sweep_axes[0], sweeps[0])
    else:
        _draw_variants(sweep_axes[0], sweep_axes[1], sweeps)
        curve_axes.legend(fontsize="small")
    return figure


def _list_eps_values(sweep: Sweep) -> list[float]:
    return [parse_distance("eps", trial.eps)[0] for trial in sweep.trials]


def _draw_single_sweep(axes: Axes, sweep: Sweep) -> None:
    eps_values = _list_eps_values(sweep)
    _, cluster_counts, noise_shares, largest_shares = zip(*sweep.trials, strict=True)
    axes.plot(eps_values, 100 * np.array(noise_shares), "o-", color="gray", label="noise")
    axes.plot(eps_values, 100 * np.array(largest_shares), "o-", color="tab:red", label="largest cluster")
    axes.legend()
    # The trials of a bisection are too close together for a label each.
    min_ratio = (eps_values[-1] / eps_values[0]) ** _MIN_TICK_SPACING
    indexes = [[trial.eps for trial in sweep.trials].index(sweep.choice.eps)]
    for index, eps in enumerate(eps_values):
        if not any(1 / min_ratio <= eps / eps_values[other] <= min_ratio for other in indexes):
            indexes.append(index)
    ticks = [eps_values[index] for index in indexes]
    axes.set_xticks(ticks, [f"{value:g}" for value in ticks], fontsize="small", rotation=45)
    axes.minorticks_off()
    count_axis = axes.secondary_xaxis("top")
    count_axis.set_xticks(ticks, [f"{cluster_counts[index]:,}" for index in indexes], fontsize="small")
    count_axis.minorticks_off()
    count_axis.set_xlabel("clusters")


def _draw_variants(share_axes: Axes, count_axes: Axes, sweeps: list[Sweep]) -> None:
    """Draw each sweep in the color of its k-distance curve."""
    for index, sweep in enumerate(sweeps):
        eps_values, color = _list_eps_values(sweep), f"C{index}"
        _, cluster_counts, noise_shares, largest_shares = zip(*sweep.trials, strict=True)
        share_axes.plot(eps_values, 100 * np.array(noise_shares), ".-", color=color)
        share_axes.plot(eps_values, 100 * np.array(largest_shares), ".--", color=color)
        count_axes.plot(eps_values, cluster_counts, ".-", color=color)
    share_axes.set_title("noise (solid) and largest cluster (dashed)")
    count_axes.set(title="clusters", ylim=(0, None))
    for axes in (share_axes, count_axes):
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
