"""What the plots draw."""

import itertools
import pickle

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose

import glmpy
from glmpy import GlmpyError, cv_glmnet, glmnet

matplotlib.use("Agg")
pytestmark = [
    pytest.mark.filterwarnings(f"ignore::glmpy.{name}Warning")
    for name in ("Data", "Grid", "Convergence")
]
BIRDS = glmpy.datasets.load_penguins().drop_nulls()
KINDS = ("curves", "alpha", "surface", "path", "coef", "stability")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def cv():
    return cv_glmnet("body_mass_g ~ .", BIRDS, nlambda=25)


def texts(ax):
    ax.figure.draw_without_rendering()
    return [text.get_text() for text in ax.figure.findobj(Text)]


def ticks(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize("xvar", ["lambda", "norm", "dev"])
def test_a_path_has_each_coefficient_and_names_its_end(xvar):
    fit = glmnet("body_mass_g ~ sex + year + bill_depth_mm", BIRDS)
    ax = fit.plot(xvar)
    x = {"lambda": fit.lambdas, "norm": np.abs(fit.beta).sum(axis=0), "dev": fit.dev_ratio}[xvar]
    drawn = sorted(ax.collections[0].get_segments(), key=lambda line: line[-1, 1])
    assert_allclose(drawn, [np.column_stack([x, b]) for b in sorted(fit.beta, key=lambda b: b[-1])])
    ends = {text.get_text(): text.xy[1] for text in ax.texts}
    assert [ends[name] for name in fit.feature_names] == fit.beta[:, -1].tolist()


@pytest.mark.parametrize("height", [None, 1.8])
def test_of_thousands_of_features_a_few_are_named_without_overlap(height):
    X = np.random.default_rng(0).normal(size=(40, 3000))
    given = height and Figure((5, height), layout="constrained").subplots()
    ax = glmnet(X, 3 * X[:, 7], alpha=0, nlambda=5).plot(ax=given)
    assert "x7" in texts(ax)
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert len(boxes) < 25
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert sum(len(lines.get_segments()) for lines in ax.collections) == 3000


def test_curves_are_the_results_with_both_lambdas_marked(cv):
    lines = [np.array(line.get_data()) for line in cv.plot().lines]
    for rows in cv.results.partition_by("alpha"):
        assert any(np.array_equal(line, rows["lambda", "cvm"].to_numpy().T) for line in lines)
    assert [line[0, 0] for line in lines[-2:]] == [cv.lambda_min, cv.lambda_1se]


def test_alpha_and_surface_show_the_losses(cv):
    best = cv.results.group_by("alpha").agg(pl.min("cvm")).sort("alpha")
    assert_allclose(cv.plot("alpha").lines[0].get_xydata(), best.to_numpy())
    cells = [mesh.get_array().ravel() for mesh in cv.plot("surface").collections]
    assert_allclose(np.concatenate(cells), cv.results["cvm"])


def test_bars_are_the_standardized_coefficients(cv):
    ax = cv.plot("coef")
    drawn = dict(zip(ticks(ax), (bar.get_width() for bar in ax.patches), strict=True))
    assert drawn == pytest.approx(dict(cv.coef(nonzero=True, standardized=True)[1:].rows()))


def test_if_ridge_won_stability_is_of_another_alpha():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 30)) + rng.normal(size=(40, 1))
    cv = cv_glmnet(X, X.sum(axis=1) + 5 * rng.normal(size=40), alpha=[0, 1], nlambda=20)
    ax = cv.plot("stability")
    assert "Ridge won" in ax.get_title()
    assert [bar.get_width() for bar in ax.patches] == list(cv.stability(alpha=1)["frequency"][:25])


AWKWARD = {
    "no terms": ("body_mass_g ~ 1", {}),
    "one lambda": ("body_mass_g ~ .", {"lambdas": [10]}),
    "failed at zero": ("species ~ .", {"family": "multinomial", "lambdas": [0.1, 0.01, 0]}),
    "relaxed, two outputs": ("body_mass_g + year ~ .", {"relax": True, "alpha": 1}),
    "maximized": ("sex ~ .", {"family": "binomial", "type_measure": "auc"}),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_tunings_draw_on_the_given_axes_without_their_data(case):
    formula, options = AWKWARD[case]
    live = cv_glmnet(formula, BIRDS, **{"alpha": [0, 1], "nlambda": 8, "nfolds": 3, **options})
    cv, style = pickle.loads(pickle.dumps(live)), dict(matplotlib.rcParams)
    for kind in KINDS[:-1]:
        ax = Figure().subplots()
        assert cv.plot(kind, ax) is ax
        shown = texts(ax)
        if kind in ("curves", "surface"):
            assert ("failed" in shown) == (case == "failed at zero")
        if kind == "curves":
            assert min(ax.get_xlim()) <= cv.lambda_min <= max(ax.get_xlim())
            assert min(ax.get_ylim()) < cv.best.cvm < max(ax.get_ylim())
    assert not pyplot.get_fignums()
    assert dict(matplotlib.rcParams) == style


def test_names_are_never_markup():
    names = [r"$\nosuch$", "_hidden", "<b>"]
    X = np.random.default_rng(0).normal(size=(50, 3))
    cv = cv_glmnet(pl.DataFrame(X, names), X.sum(axis=1), alpha=1, nlambda=5)
    for kind in ("path", "coef", "stability"):
        assert set(names) <= set(texts(cv.plot(kind)))
    curves = glmpy.SurvivalCurves(np.array([1.0]), np.full((3, 1), 0.5))
    assert set(names) <= set(texts(curves.plot(labels=names)))


def test_survival_steps_down_from_one_in_order_of_time():
    curves = glmpy.SurvivalCurves(np.array([5.0, 2.0]), np.array([[0.4, 0.8]]))
    steps = [[0, 1], [2, 1], [2, 0.8], [5, 0.8], [5, 0.4]]
    assert curves.plot().lines[0].get_xydata().tolist() == steps
    with pytest.raises(GlmpyError, match="2 names for 1"):
        curves.plot(labels=["a", "b"])


def test_roc_curves_share_a_legend():
    fit = glmnet("sex ~ .", BIRDS, family="binomial", lambdas=[0.1, 0.01])
    weak, strong = (fit.roc(BIRDS, s) for s in fit.lambdas)
    ax = strong.plot(weak.plot())
    assert {f"AUC = {roc.auc:.3f}" for roc in (weak, strong)} <= set(texts(ax))
    assert_allclose(ax.lines[-1].get_data(), [strong.fpr, strong.tpr])


def test_nested_shows_inner_and_outer_losses():
    nested = glmpy.nested_cv_glmnet("body_mass_g ~ .", BIRDS, alpha=1, nfolds=3, nlambda=10)
    drawn = [line.get_ydata() for line in nested.plot().lines[:2]]
    assert_allclose(drawn, nested.results["inner_cvm", "loss"].to_numpy().T)


def test_an_unknown_kind_is_refused_before_a_figure_opens(cv):
    with pytest.raises(GlmpyError, match="Did you mean 'curves'"):
        cv.plot("curve")
    with pytest.raises(GlmpyError, match="xvar"):
        cv.fit.plot("alpha")
    assert not pyplot.get_fignums()
