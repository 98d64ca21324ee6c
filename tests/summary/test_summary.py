"""What the summaries say, as text and as HTML."""

import re
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import glmpy
from glmpy import cv_glmnet, glmnet

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BIRDS = glmpy.datasets.load_penguins()


def words(result):
    return " ".join(str(result.summary()).split())


def numbers(result, start):
    """Those of the first line that begins with `start`."""
    lines = (line.split() for line in str(result.summary()).splitlines())
    cells = next(cells for cells in lines if cells[:1] == [start])
    return [float(cell.replace(",", "")) for cell in cells[1:] if cell != "-"]


def sparse_truth(p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, p))
    return X, 3 * X[:, 0] + rng.normal(size=80)


def test_a_tuning_gives_its_rows_selection_and_terms():
    cv = cv_glmnet("body_mass_g ~ .", BIRDS)
    assert "333 used of 344 Dropped 11 rows, missing sex (11)" in words(cv)
    assert "cannot be told apart" in words(cv)
    assert "failed" not in words(cv)
    for rule, strength in (("min", cv.lambda_min), ("1se", cv.lambda_1se)):
        row = cv.results.filter(pl.col("alpha") == cv.alpha, pl.col("lambda") == strength)
        expected = row.select("alpha", "lambda", "nonzero", "cvm", "cvsd").row(0)
        assert numbers(cv, rule) == pytest.approx(expected, rel=1e-3)
    estimates, importances = dict(cv.coef().rows()), dict(cv.importance().rows())
    for term in ("bill_depth_mm", "year"):
        assert numbers(cv, term) == pytest.approx([estimates[term], importances[term]], rel=1e-3)
    assert f"species - {importances['species']:.4g} 3 of 3" in words(cv)


def test_imputed_values_are_counted_by_column():
    assert "Imputed sex (9)" in words(glmnet("body_mass_g ~ .", BIRDS, na_action="impute"))


def test_a_clear_winner_is_called_one():
    text = words(cv_glmnet(*sparse_truth(200), alpha=[0, 1]))
    assert "alpha 1 beats every other" in text
    assert "told apart" not in text


def test_many_coefficients_are_capped_with_the_largest_first():
    text = words(cv_glmnet(*sparse_truth(60), alpha=0))
    shown = re.findall(r"\bx\d+", text)
    assert (shown[0], len(shown)) == ("x0", 20)
    assert "40 more" in text


def test_failures_are_counted_and_explained():
    x = np.arange(20.0)
    cv = cv_glmnet(x, x > 9, family="binomial", lambdas=[0.1, 0.01, 0], alpha=[0.5, 1], nfolds=4)
    assert "2 of 6 candidates failed and cannot be selected: 2 no_finite_fit" in words(cv)
    assert cv.failures[0] in words(cv)


def test_a_minimum_at_the_edge_is_flagged():
    assert "edge of the grid" in words(cv_glmnet(*sparse_truth(3), lambdas=[2, 1], alpha=1))
    assert "edge of the grid" not in words(cv_glmnet(*sparse_truth(30), alpha=1))


def test_gamma_repeats_the_event_and_the_direction_are_stated():
    options = {"type_measure": "auc", "relax": True, "repeats": 2, "nfolds": 3, "nlambda": 5}
    text = words(cv_glmnet("sex ~ body_mass_g", BIRDS, family="binomial", **options))
    for phrase in ("lambda gamma", "2 repeats", "male (the event)", "AUC (higher is better)"):
        assert phrase in text


def test_passes_are_given_for_streamed_data():
    cv = cv_glmnet("body_mass_g ~ sex", pl.concat([BIRDS] * 20).lazy(), memory_limit=200_000)
    assert f"Streamed {cv.passes} passes" in words(cv)


def test_a_path_is_thinned_and_keeps_both_ends():
    fit = glmnet(*sparse_truth(5))
    rows = str(fit.summary()).split("%dev")[1].splitlines()[1:]
    table = np.array([row.split() for row in rows], float)
    expected = np.column_stack([fit.df, 100 * fit.dev_ratio, fit.lambdas])
    assert len(table) == 12
    assert table[[0, -1]] == pytest.approx(expected[[0, -1]], rel=1e-3)


def test_a_path_that_stopped_says_why():
    fit = glmnet("sex ~ .", BIRDS, family="binomial", lambdas=[1, 1e-4], maxit=1)
    assert "did not converge" in words(fit)


def test_nested_gives_the_estimate_beside_the_plain_minimum():
    nested = glmpy.nested_cv_glmnet(*sparse_truth(5), alpha=1, nfolds=3)
    for value in (nested.cvm, nested.null_cvm, nested.tuned.best.cvm, *nested.results["loss"]):
        assert f"{value:.4g}" in words(nested)


def test_names_are_text_in_html_and_one_line_in_a_terminal():
    X, y = sparse_truth(2)
    cv = cv_glmnet(pl.DataFrame({"<b>&": X[:, 0], "two\nlines": X[:, 1]}), y, alpha=0)
    page = ElementTree.fromstring(cv._repr_html_())
    assert "<b>&" in [cell.text for cell in page.iter("td")]
    assert not list(page.iter("b"))
    assert r"two\nlines" in repr(cv.summary())


def test_the_bands_of_many_fused_terms_stay_on_a_screen():
    X, y = sparse_truth(6)
    formula = "y ~ " + " + ".join(f"fuse(column_{j})" for j in range(6))
    cv = cv_glmnet(formula, pl.DataFrame(X).with_columns(y=y), alpha=0, nfolds=2, nlambda=5)
    assert "Bands of fuse(column_0)" in words(cv)
    assert "bands of 5 more" in words(cv)
    assert len(str(cv.summary()).splitlines()) < 60
