"""Held-out losses: over lambda, over alpha, over both, and over outer folds."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.colors import FuncNorm
from matplotlib.patches import Patch

from glmpy.model.tuning import Nesting, Tuning
from glmpy.plots import canvas
from glmpy.plots.canvas import ALPHA, BLUE, GAMMA, GREY, LAMBDA, MARGIN, PLAIN, RED
from glmpy.runtime.arrays import Floats

_MOST_TICKS = 12
_REACH, _ERRORS = 1.25, 6  # shown past the best: times the gap to the null model, or errors
_FAILED = "#c8c8c8"
_SHADES = 0.05, 0.85  # of the colour map, whose last yellows vanish on white
_MOST_DOTS = 20  # lambdas on a curve that are each marked
_STEEP = 8  # the worst loss over the best, from which the scale is logarithmic
_LOG_MARGIN = 1.15
_ALPHAS_APART = 0.08  # closer ticks would overprint
_FLAT_SPAN = 1e-3  # of the loss: the colours' range where all candidates tie
_WIDEST_CELL = 0.1  # of the axis, for a cell at the end of a row


def _measure(cv: Tuning) -> str:
    return f"Held-out {cv.measure}"


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def _worst_shown(cv: Tuning) -> float:
    """Where to cut the scale, lest a few wild overfits flatten all that matters."""
    sign, best = cv.curves[0].sign, cv.best
    costs = [row[np.isfinite(row)] for curve in cv.curves for row in curve.cost]
    costs = [cost for cost in costs if len(cost)]
    least, error = sign * best.cvm, np.nan_to_num(best.cvsd)
    reach = max(_REACH * (max(cost[0] for cost in costs) - least), _ERRORS * error)
    worst = max(cost.max() for cost in costs)
    return sign * (min(worst, least + reach) if reach > 0 else worst)


def curves(cv: Tuning, ax: Axes | None) -> Axes:
    """Each alpha at its best gamma; or, with one alpha, each gamma."""
    ax, best, relaxed = canvas.axes(ax, 7.4), cv.best, cv.fit.refits is not None
    shown = [(curve, curve.best.blend) for curve in cv.curves if curve.best]
    if len(cv.curves) == 1:
        shown = [(cv.curves[0], blend) for blend in range(len(cv.curves[0].gammas))]
    canvas.lambda_axis(ax, np.concatenate([curve.lambdas for curve, _ in shown]))
    entries: list[Any] = []
    colours = colormaps["viridis"](np.linspace(*_SHADES, len(shown)))
    for rank, (curve, blend) in enumerate(shown):
        cvm, cvsd = (_finite(values[blend]) for values in curve.estimates)
        name = f"{ALPHA} = {curve.alpha:g}" + f", {GAMMA} = {curve.gammas[blend]:g}" * relaxed
        dots: Any = {"marker": "o", "ms": 3} if len(cvm) <= _MOST_DOTS else {}
        won = (curve.alpha, blend) == (best.alpha, best.blend)
        style: Any = {"color": colours[rank], "lw": 1.1}
        if won:
            style = {"color": RED, "lw": 2, "zorder": 3}
            ax.errorbar(curve.lambdas, cvm, cvsd, fmt="none", ecolor=RED, lw=0.7, alpha=0.45)
        (line,) = ax.plot(curve.lambdas, cvm, **style, **dots)
        if won or rank % -(-len(shown) // _MOST_TICKS) == 0:
            entries.append((line, name + " (selected)" * (won and len(shown) > 1)))
    entries += canvas.mark_lambdas(ax, cv)

    _loss_axis(ax, cv)
    failed = np.concatenate([curve.lambdas[curve.status[blend] > 0] for curve, blend in shown])
    if len(failed):
        along: Any = {"transform": ax.get_xaxis_transform(), "color": GREY, "ms": 4}
        entries.append((ax.plot(failed, np.full(len(failed), 0.015), "x", **along)[0], "failed"))
    canvas.counts_above(
        ax, cv.fit.lambdas, cv.fit.df, f"Features in the model ({ALPHA} = {best.alpha:g})"
    )
    canvas.legend(ax, entries)
    return ax


def _loss_axis(ax: Axes, cv: Tuning) -> None:
    """Logarithmic if the loss falls so far that its minimum would be lost in the floor."""
    sign, error = cv.curves[0].sign, np.nan_to_num(cv.best.cvsd)
    low, high = sorted((cv.best.cvm - sign * error, _worst_shown(cv) + sign * error))
    if sign > 0 and low > 0 and high > _STEEP * low:
        ax.set_yscale("log")
        canvas.plain_log_ticks(ax.yaxis, np.log10(high / low))
        ax.set_ylim(low / _LOG_MARGIN, high * _LOG_MARGIN)
    elif high > low:
        ax.set_ylim(low - MARGIN * (high - low), high + MARGIN * (high - low))
    ax.set_ylabel(_measure(cv), **PLAIN)


def by_alpha(cv: Tuning, ax: Axes | None) -> Axes:
    ax, table = canvas.axes(ax, 5.6, 4), cv.compare_alphas()
    alphas, cvm, cvsd, paired = table.select("alpha", "cvm", "cvsd", "se").to_numpy().T
    ax.plot(alphas, cvm, "o-", color=BLUE, lw=1, ms=5)
    bars = ax.errorbar(alphas, cvm, cvsd, fmt="none", ecolor=GREY, lw=0.9, capsize=3, zorder=1)
    entries: list[Any] = [(bars, "± 1 s.e.")]
    if len(alphas) > 1:
        gaps = ax.errorbar(alphas, cvm, 2 * paired, fmt="none", ecolor=BLUE, lw=5, alpha=0.35)
        entries.append((gaps, "± 2 s.e. of the gap to the best"))
        ax.axhline(cv.best.cvm, color=RED, lw=0.8, ls="--", zorder=1)
    entries.append((ax.plot(cv.alpha, cv.best.cvm, "o", color=RED, ms=8)[0], "selected"))
    for alpha in alphas[np.isnan(cvm)]:
        ax.text(alpha, 0.03, "failed", transform=ax.get_xaxis_transform(), ha="center", color=GREY)
    if np.diff(alphas).min(initial=1) >= _ALPHAS_APART:
        ax.set_xticks(alphas, [f"{alpha:g}" for alpha in alphas])
    ax.set_xlim(-0.06, 1.06)
    ax.set_xlabel(f"{ALPHA} (0 is ridge, 1 is the lasso)")
    ax.set_ylabel(f"Best held-out {cv.measure}", **PLAIN)
    _legend_above(ax, entries)
    return ax


def _legend_above(ax: Axes, entries: list[Any], columns: int = 3) -> None:
    canvas.legend(ax, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns)


def surface(cv: Tuning, ax: Axes | None) -> Axes:
    """A row of cells for each alpha, at the best gamma of each cell."""
    ax, sign, results = canvas.axes(ax), cv.curves[0].sign, cv.results
    rows = [
        results.filter(pl.col("alpha") == curve.alpha)["lambda_fraction"].to_numpy()
        for curve in cv.curves
    ]
    canvas.lambda_axis(ax, np.concatenate(rows), f"{LAMBDA}, as a fraction of its path's start")
    best, worst = cv.best.cvm, _worst_shown(cv)
    span = worst - best or sign * _FLAT_SPAN * (abs(best) or 1)

    # A square root spends the colours near the best loss, where the choice is made.
    def forward(loss: Any) -> Any:
        share = (loss - best) / span
        return sign * np.sign(share) * np.sqrt(np.abs(share))

    def inverse(shade: Any) -> Any:
        return best + sign * span * shade * np.abs(shade)

    norm = FuncNorm((forward, inverse), min(best, best + span), max(best, best + span))
    colours = colormaps["viridis_r" if sign > 0 else "viridis"].with_extremes(bad=_FAILED)
    edges, bests, cut = [], {}, False
    for row, (curve, fractions) in enumerate(zip(cv.curves, rows, strict=True)):
        if not len(curve.lambdas):
            continue
        edges.append(_edges(ax, fractions[: len(curve.lambdas)]))
        loss = _finite(sign * curve.cost.min(axis=0))
        cut |= bool((sign * loss > sign * worst).any())
        cells = np.ma.masked_invalid(loss[None])
        mesh = ax.pcolormesh(
            edges[-1], [row - 0.5, row + 0.5], cells, norm=norm, cmap=colours, rasterized=True
        )
        if curve.best:
            bests[curve.alpha] = fractions[curve.best.index], row
    ax.set_xlim(max(e[0] for e in edges), min(e[-1] for e in edges))
    ax.set_ylim(-0.5, len(rows) - 0.5)
    step = -(-len(rows) // _MOST_TICKS)
    ax.set_yticks(range(0, len(rows), step), [f"{alpha:g}" for alpha in cv.alphas[::step]])
    ax.set_ylabel(ALPHA)

    marks: Any = {"mec": "black", "mew": 0.8, "clip_on": False}
    entries: list[Any] = [
        (ax.plot(*bests.pop(cv.alpha), "*", c=RED, ms=14, **marks)[0], "selected")
    ]
    if bests:
        (others,) = ax.plot(*zip(*bests.values(), strict=True), "o", c="white", ms=6, **marks)
        entries.append((others, f"best of each other {ALPHA}"))
    if any(np.isinf(curve.cost.min(axis=0)).any() for curve in cv.curves):
        entries.append((Patch(color=_FAILED), "failed"))
    _legend_above(ax, entries)
    bar = ax.figure.colorbar(
        mesh, ax=ax, extend=("max" if sign > 0 else "min") if cut else "neither"
    )
    digits = int(np.clip(3 + np.log10(max(abs(best / span), 1)), 3, 8))
    bar.set_ticks(list(inverse(sign * np.linspace(0, 1, 6))))
    bar.ax.yaxis.set_major_formatter(ticker.StrMethodFormatter(f"{{x:.{digits}g}}"))
    bar.set_label(_measure(cv), **PLAIN)
    return ax


def _edges(ax: Axes, centres: Floats) -> Floats:
    """Of cells around descending centres, halfway between them on the axis's own scale."""
    scale = ax.xaxis.get_transform()
    at, widest = scale.transform(centres), _WIDEST_CELL * np.ptp(scale.transform(ax.get_xlim()))
    first, last = np.minimum(-np.diff(at)[[0, -1]], widest) if len(at) > 1 else (widest, widest)
    padded = np.r_[at[0] + first, at, at[-1] - last]
    return scale.inverted().transform((padded[1:] + padded[:-1]) / 2)


def nested(result: Nesting, ax: Axes | None) -> Axes:
    ax, folds = canvas.axes(ax), result.results
    x = np.arange(folds.height)
    ax.vlines(x, folds["inner_cvm"], folds["loss"], color=GREY, lw=0.8)
    (inner,) = ax.plot(x, folds["inner_cvm"], "o", color=BLUE, mfc="none")
    (outer,) = ax.plot(x, folds["loss"], "o", color=RED)
    mean = ax.axhline(result.cvm, color=RED, lw=1)
    if np.isfinite(result.cvsd):
        ax.axhspan(result.cvm - result.cvsd, result.cvm + result.cvsd, color=RED, alpha=0.12, lw=0)
    entries: list[Any] = [
        (outer, "on the outer fold"),
        (inner, "promised by the inner folds"),
        (mean, f"nested estimate: {result.cvm:.3g} ± {result.cvsd:.2g}"),
    ]
    # A null model far off the scale would flatten the comparison that the plot is for.
    low, high = ax.get_ylim()
    null = f"null model: {result.null_cvm:.3g}"
    if 2 * low - high <= result.null_cvm <= 2 * high - low:
        entries.append((ax.axhline(result.null_cvm, color=GREY, ls="--", lw=1), null))
        ax.update_datalim([(0, result.null_cvm)])
        ax.autoscale_view()
    else:
        entries.append((Patch(visible=False), f"{null} (off the scale)"))
    step = -(-len(x) // _MOST_TICKS)
    ax.set_xticks(x[::step], [canvas.short(label) for label in folds["fold"][::step]], **PLAIN)
    ax.set_xlim(-0.5, len(x) - 0.5)
    ax.set_xlabel("Outer fold")
    ax.set_ylabel(_measure(result.tuned), **PLAIN)
    _legend_above(ax, entries, 2)
    return ax
