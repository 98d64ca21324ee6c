"""Which outcome is the event, and which column is which."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glmpy
from glmpy import DataWarning, GlmpyError, glmnet

RNG = np.random.default_rng(0)
x = RNG.normal(size=100)
wins = RNG.binomial(6, 1 / (1 + np.exp(-x)))
D = pl.DataFrame({"x": x, "wins": wins, "losses": 6 - wins, "draws": RNG.poisson(2, 100)})
X = D.select("x")


def binomial(*given, **options):
    return glmnet(*given, family="binomial", lambdas=[0.01], **options)


@pytest.mark.parametrize(
    "pair", [("no", "Yes"), ("0", " 1"), ("false", "TRUE"), ("\ufeffa", "b"), ("\xa0n", "Y")]
)
def test_case_and_spaces_do_not_decide_the_event(pair):
    d = D.with_columns(y=np.where(wins > 3, pair[1], pair[0]))
    streamed = binomial("y ~ x", pl.concat([d] * 40).lazy(), memory_limit=30_000)
    for fit in (binomial("y ~ x", d), binomial(X, d["y"].cast(pl.Categorical)), streamed):
        assert tuple(fit.classes) == pair and fit.beta.item() > 0
    declared = binomial(X, d["y"].cast(pl.Enum(pair[::-1])))
    assert tuple(declared.classes) == pair[::-1]


FITS = {
    "cbind": lambda: binomial("cbind(wins, losses) ~ x", D),
    "expression": lambda: binomial("cbind(wins, 6 - wins) ~ x", D),
    "frame": lambda: binomial(X, D["losses", "wins"]),
    "format 1": lambda: glmpy.load(Path(__file__).parents[1] / "saved/cbind.glmpy"),
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("order", [["wins", "losses"], ["losses", "wins"]])
def test_successes_and_failures_never_swap(name, order):
    fit, wanted = FITS[name](), FITS["cbind"]()
    usual = D[order].rename({"wins": "successes", "losses": "failures"})
    for y in (D[order], D[order].to_pandas(), usual):
        assert_allclose(fit.assess(X, y=y), wanted.assess(D), rtol=1e-4)
        assert fit.roc(X, 0.01, y=y).auc == pytest.approx(wanted.roc(D, 0.01).auc)
        assert fit.confusion(X, 0.01, y=y).equals(wanted.confusion(D, 0.01))
    assert_allclose(binomial(X, usual).beta, wanted.beta)


def test_counts_without_names_are_read_in_the_fits_order():
    wanted = FITS["cbind"]().assess(D)
    with pytest.warns(DataWarning, match=re.escape("'wins' (successes)")):
        assert_allclose(FITS["cbind"]().assess(X, y=D["wins", "losses"].to_numpy()), wanted)
    assert_allclose(FITS["frame"]().assess(X, y=D["losses", "wins"].to_numpy()), wanted)


def test_counts_are_matched_to_the_labels_of_classes():
    labels = np.where(wins > 3, "yes", "no")
    fit, counts = binomial(X, labels), {"yes": 1 * (wins > 3), "no": 1 * (wins <= 3)}
    assert_allclose(fit.assess(X, y=counts), fit.assess(X, y=labels))


@pytest.mark.parametrize("family", ["binomial", "multinomial", "mgaussian"])
def test_columns_are_matched_by_name_or_refused(family, tmp_path):
    y = D["losses", "wins"] if family == "binomial" else D["wins", "losses", "draws"]
    fit, turned = glmnet(X, y, family=family, lambdas=[0.1]), y[y.columns[::-1]]
    assert fit.assess(X, y=turned).equals(fit.assess(X, y=y))
    fit.save(tmp_path / "fit")
    assert glmpy.load(tmp_path / "fit", X, y=turned).coef(0.05).equals(fit.coef(0.05))
    with pytest.raises(GlmpyError, match="Rename"):
        fit.assess(X, y=y.rename(str.upper))


def test_roc_ranks_by_the_link_where_probabilities_saturate():
    from sklearn.metrics import roc_auc_score

    fit, new = binomial(X, wins > 3), 1000 * x
    curve, wanted = fit.roc(new, 0.01, y=wins > 3), roc_auc_score(wins > 3, new)
    assert curve.auc == fit.assess(new, y=wins > 3)["auc"].item() == pytest.approx(wanted)
    assert np.trapezoid(curve.tpr, curve.fpr) == pytest.approx(wanted)
