"""What each result's summary says."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from glmpy.model.coefficients import STATUS_NAMES
from glmpy.model.path import FittedPath
from glmpy.model.tuning import Nesting, Tuning
from glmpy.penalty.kinds import CONCAVE
from glmpy.reports.axes import Bands
from glmpy.reports.parts import Parts, spreads_if_known
from glmpy.summary.layout import Facts, Note, Part, Summary, SummaryTable, shown

# The most of each that is shown, so that a summary fits on a screen.
_PATH_ROWS, _TERMS, _COLUMNS, _FAILURES, _FORMULA_LENGTH = 12, 20, 8, 3, 300


def of_path(fit: FittedPath) -> Summary:
    count, df, explained = len(fit.lambdas), fit.df, 100 * fit.dev_ratio
    facts = _model(fit) | {"Alpha": _alpha(fit), "Null deviance": shown(fit.null_deviance)}
    rows = [
        {"df": int(df[k]), "%dev": round(float(explained[k]), 2), "lambda": float(fit.lambdas[k])}
        for k in np.linspace(0, count - 1, min(count, _PATH_ROWS)).round().astype(int)
    ]
    caption = f"Path ({len(rows)} of {count} lambdas)" if len(rows) < count else "Path"
    parts: list[Part] = [Facts(facts), *([SummaryTable(caption, rows)] if rows else [])]
    if fit.path.cause:
        parts.append(Note(f"The path stopped at a failure. {fit.path.cause}"))
    if fit.refits is not None and (failed := np.count_nonzero(fit.refits.status)):
        parts.append(Note(f"{failed} of the lambdas allow only gamma=1. {fit.refits.cause}"))
    return Summary("Elastic-net path", parts)


def of_tuning(cv: Tuning) -> Summary:
    terms = _terms(cv)  # first, as it may add a pass over a stream
    facts = Facts(_model(cv.fit) | {"Folds": _folds(cv), "Measure": _measure(cv)})
    parts = [facts, _selected(cv), *_alphas(cv), *terms, *_bands(cv), *_cautions(cv)]
    return Summary("Cross-validated elastic net", parts)


def of_nested(nested: Nesting) -> Summary:
    cv, rule = nested.tuned, nested.s
    chosen = cv.choose(rule)
    facts = _model(cv.fit) | {
        "Outer folds": shown(nested.results.height),
        "Inner folds": _folds(cv),
        "Measure": _measure(cv),
        "Selected": f'alpha {chosen.alpha:g}, lambda {shown(chosen.lambda_)} (s="{rule}")',
    }
    estimates = [
        {"estimate": "nested, on rows that tuning never saw", "cvm": nested.cvm, "se": nested.cvsd},
        {"estimate": "plain, on the folds that chose it", "cvm": chosen.cvm, "se": chosen.cvsd},
        {"estimate": "null model, on the outer folds", "cvm": nested.null_cvm, "se": None},
    ]
    outer = nested.results.to_dicts()
    for row in outer:
        del row["weight"]  # a Polars query, even `drop`, can hang in a forked process
    parts: list[Part] = [
        Facts(facts),
        SummaryTable("Error of the tuned model", estimates),
        SummaryTable("Each outer fold", outer),
    ]
    if cv.curves[0].sign * (nested.null_cvm - nested.cvm) <= 0:
        parts.append(Note("On rows that tuning never saw, the model does not beat the null model."))
    return Summary("Nested cross-validation", [*parts, *_cautions(cv)])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _listed(items: Iterable[str]) -> str:
    items = list(items)
    more = f" and {len(items) - _COLUMNS:,} more" if len(items) > _COLUMNS else ""
    return ", ".join(items[:_COLUMNS]) + more


def _by_column(counts: Mapping[str, int]) -> str:
    ordered = sorted(counts.items(), key=lambda pair: -pair[1])
    return _listed(f"{name} ({count:,})" for name, count in ordered)


def _alpha(fit: FittedPath) -> str:
    names = {0.0: "0 (ridge)", 1.0: "1" if fit.options.concave else "1 (lasso)"}
    return names.get(fit.alpha, f"{fit.alpha:g}")


def _model(fit: FittedPath) -> dict[str, str]:
    spec, training, facts = fit.spec, fit.training, {}
    if spec.formula:
        formula = " ".join(spec.formula.split())
        facts["Formula"] = formula[:_FORMULA_LENGTH] + " ..." * (len(formula) > _FORMULA_LENGTH)
    facts["Family"] = fit.family.label
    if (options := fit.options).concave:
        concavity = options.concavity or CONCAVE[options.penalty].default
        facts["Penalty"] = f"{options.penalty.upper()}, concavity {concavity:g}"
    if fit.classes is not None:
        labels = [str(label) for label in fit.classes.tolist()]
        binary = spec.response_kind == "binary"
        facts["Classes"] = (
            f"{labels[1]} (the event) against {labels[0]}" if binary else _listed(labels)
        )
    traits = {
        "not standardized": not fit.options.standardize,
        "no intercept": not spec.intercept and fit.family.has_intercept,
        "penalized in groups": fit.penalties.groups is not None,
        "within limits": fit.penalties.lower is not None,
        "relaxed": fit.refits is not None,
    }
    facts["Features"] = ", ".join([shown(spec.n_columns), *filter(traits.get, traits)])
    if fit.pooled_sd:
        pairs = zip(spec.pooled, fit.pooled_sd.values(), strict=True)
        facts["Pooled"] = "; ".join(
            f"{t.name}, {t.width:,} levels, sd {sd:.4g}" for (_, t), sd in pairs
        )
    lost = training.n_input - training.nobs
    facts["Rows"] = f"{training.nobs:,} used" + (f" of {training.n_input:,}" if lost else "")
    if lost:
        facts["Dropped"] = f"{_counted(lost, 'row')}, missing {_by_column(training.dropped)}"
    if training.imputed:
        facts["Imputed"] = _by_column(training.imputed)
    if fit.passes is not None:
        facts["Streamed"] = f"{fit.passes:,} pass{'' if fit.passes == 1 else 'es'} over the data"
    return facts


def _folds(cv: Tuning) -> str:
    count, repeats = len(cv.fold_labels), max(cv.fold_repeats) + 1
    return shown(count) + (f" in all, over {repeats} repeats" if repeats > 1 else "")


def _measure(cv: Tuning) -> str:
    return cv.measure + " (higher is better)" * (cv.curves[0].sign < 0)


def _selected(cv: Tuning) -> SummaryTable:
    def row(rule: str) -> dict[str, Any]:
        chosen = cv.choose(rule)
        return {
            "s": rule,
            "alpha": chosen.alpha,
            "lambda": chosen.lambda_,
            **({} if cv.fit.refits is None else {"gamma": chosen.gamma}),
            "nonzero": int(cv.fit.df[chosen.index]),
            "cvm": chosen.cvm,
            "cvsd": chosen.cvsd,
        }

    return SummaryTable("Selected", [row("min"), row("1se")])


def _alphas(cv: Tuning) -> list[Part]:
    if len(cv.alphas) == 1:
        return []
    rows = cv.compare_alphas().to_dicts()
    apart = {row["alpha"]: row.pop("distinguishable") for row in rows}
    rivals = [row for row in rows if row["alpha"] != cv.alpha and row["cvm"] is not None]
    alike = [f"{row['alpha']:g}" for row in rivals if not apart[row["alpha"]]]
    table, winner = SummaryTable("Best model of each alpha", rows), f"alpha {cv.alpha:g}"
    if not rivals:
        return [table]
    if any(np.isnan(row["se"]) for row in rivals):
        verdict = "There are too few folds to tell the alphas apart."
    elif len(alike) == len(rivals):
        verdict = (
            f"The alphas cannot be told apart: each is within two standard errors of {winner} "
            "on the same folds."
        )
    elif alike:
        verdict = (
            f"Alpha {cv.alpha:g} cannot be told apart from {_listed(alike)}. It beats the rest by "
            "over two standard errors on the same folds."
        )
    else:
        verdict = f"On the same folds, {winner} beats every other by over two standard errors."
    return [table, Note(verdict)]


def _terms(cv: Tuning) -> list[Part]:
    """The intercept, and then the terms by their importance."""
    parts = Parts.of(cv.model_of(cv.best))
    spec, single = parts.model.spec, parts.beta.shape[1] == 1
    sds = spreads_if_known(parts, cv.fit.live_data) if cv.spreads is None else cv.spreads
    importance = np.sqrt((sds**2).mean(axis=1))
    widths, used = (np.bincount(own, minlength=len(sds)) for own in (spec.term_of, parts.term_of))

    def row(term: int) -> dict[str, Any]:
        column, lone = parts.first_columns(term), widths[term] == 1
        return {
            "term": spec.feature_names[column] if lone else spec.term_names[term],
            "estimate": float(parts.coefficients[column, 0]) if lone and single else None,
            "importance": float(importance[term]),
            "non-zero": None if lone else f"{used[term]:,} of {widths[term]:,}",
        }

    unknown_first = np.nan_to_num(importance[parts.terms], nan=np.inf)
    rows = [row(term) for term in parts.terms[np.argsort(-unknown_first, kind="stable")][:_TERMS]]
    if single and (spec.intercept or parts.model.family.has_thresholds):
        names, values = parts.model.constants(parts.model.fits)
        constants = zip(names[:_TERMS], values[:, 0, 0].tolist(), strict=False)
        rows[:0] = [{"term": name, "estimate": value} for name, value in constants]
    headings = ("term", "estimate", "importance", "non-zero")
    keys = [key for key in headings if any(row.get(key) is not None for row in rows)]
    caption = "Non-zero terms at min, by the standard deviation of their part of the link"
    table = SummaryTable(caption, [{key: row.get(key) for key in keys} for row in rows])
    notes = {
        "The selected model uses no feature.": not len(parts.terms),
        f"... and {len(parts.terms) - _TERMS:,} more: see importance().": len(parts.terms) > _TERMS,
        "Terms with no importance are not ranked, as that needs the training rows: see load's "
        "data=.": np.isnan(importance).any(),
    }
    return [*([table] if rows else []), *map(Note, filter(notes.get, notes))]


def _bands(cv: Tuning) -> Iterator[Part]:
    """The merged bands of each fused term that stands alone, with effects as `effects()` has."""
    parts = Parts.of(cv.model_of(cv.best))
    spec = parts.model.spec
    names = [*map(str, spec.output_labels)] if spec.outcome.n_outputs else []
    keys = [f"effect on {name}" for name in names[:_COLUMNS]] or ["effect"]
    alone = [(own, term) for own, term in spec.fused if len(term.variables) == 1]
    used = [(own, term) for own, term in alone if parts.coefficients[own].any()]
    lines = 0
    for done, (own, term) in enumerate(used):
        if lines >= _TERMS:  # so that the summary stays on a screen
            yield Note(f"See effects() for the bands of {len(used) - done:,} more of the terms.")
            return
        (steps,), beta = term.steps, parts.coefficients[own]
        jumps, mean = np.asarray(beta.any(axis=1)), parts.means[spec.term_of[own.start]]
        bands = (Bands.of_levels if steps.factor else Bands.of_numbers)(steps, jumps)
        effects = np.cumsum([-mean, *beta[jumps]], axis=0)[:_TERMS].tolist()
        rows = [
            {"band": band, **dict(zip(keys, effect, strict=False))}
            for band, effect in zip(bands.labels or (), effects, strict=False)
        ]
        lines += len(rows)
        yield SummaryTable(f"Bands of {term.name}", rows)
        if more := jumps.sum() + 1 - len(rows):
            yield Note(f"... and {more:,} more: see effects().")


def _cautions(cv: Tuning) -> list[Part]:
    notes = []
    statuses = np.concatenate([curve.status.ravel() for curve in cv.curves])
    if statuses.any():
        counts = list(zip(STATUS_NAMES, np.bincount(statuses).tolist(), strict=False))[1:]
        kinds = ", ".join(f"{count:,} {name}" for name, count in counts if count)
        notes.append(
            f"{np.count_nonzero(statuses):,} of {len(statuses):,} candidates failed and cannot be "
            f"selected: {kinds}."
        )
    notes += cv.failures[:_FAILURES]
    if len(cv.failures) > _FAILURES:
        notes.append(f"... and {len(cv.failures) - _FAILURES:,} more: see failures.")
    if edge := cv.at_edge:
        notes.append(
            f"The held-out {cv.measure} was still improving at the edge of the grid for alpha "
            f"{_listed(f'{alpha:g}' for alpha in edge)}, so a better lambda may lie beyond it."
        )
    return [Note(note) for note in notes]
