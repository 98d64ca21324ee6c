"""What the plots of effects and calibration draw."""

import itertools

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import glmpy
from glmpy import GlmpyError, glmnet

matplotlib.use("Agg")
BIRDS = glmpy.datasets.load_penguins().drop_nulls()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_each_term_has_a_panel_of_ratios_over_its_weights():
    formula = "sex ~ ns(body_mass_g, df=3) + species + year"
    effects = glmnet(formula, BIRDS, family="binomial", lambdas=[0.01], exclude=["year"]).effects()
    curve, factor = effects.plot().axes
    frames = effects.to_frame().partition_by("term")
    assert_allclose(curve.lines[-1].get_xydata(), frames[0].select("x", "ratio"))
    assert_allclose(factor.lines[-1].get_ydata(), frames[1]["ratio"])
    assert [tick.get_text() for tick in factor.get_xticklabels()] == frames[1]["level"].to_list()
    bars = np.array([bar.vertices[:, 1].max() for bar in factor.collections[0].get_paths()])
    assert_allclose(bars / bars.sum(), frames[1]["weight"])
    with pytest.raises(GlmpyError, match="1 Axes for 2 terms"):
        effects.plot(pyplot.subplots()[1])


@pytest.mark.parametrize(("count", "named"), [(7, 7), (50, 50), (500, 2)])
def test_long_names_of_many_levels_stay_apart_and_on_the_page(count, named):
    codes, name = np.arange(2000) % count, r"a $\bad name$ that goes on " * 4
    data = pl.DataFrame({"y": np.sin(codes), name: [f"{name}{code}" for code in codes]})
    fit = glmnet("y ~ .", data, alpha=0, lambdas=[0.1])
    for figure in (fit.effects().plot(), fit.calibration(data, by=name).plot().figure):
        figure.draw_without_rendering()
        (ax,) = figure.axes
        labels = ax.get_xticklabels()
        boxes = [text.get_window_extent() for text in (*labels, ax.title)]
        assert all(figure.bbox.containsx(x) for box in boxes for x in box.intervalx)
        if labels[0].get_rotation() in (0, 90):
            assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))
    assert len(fit.effects().plot().axes[0].get_xticks()) == named


def test_calibration_draws_observed_against_expected_for_each_class():
    fit = glmnet("species ~ body_mass_g", BIRDS, family="multinomial", lambdas=[0.01])
    calibration = fit.calibration(BIRDS)
    lines, frames = calibration.plot().lines, calibration.to_frame().partition_by("response")
    for line, frame in zip(lines[:-1], frames, strict=True):
        assert_allclose(line.get_xydata(), frame.select("expected", "observed"))


def test_the_legend_of_a_tuned_path_is_clear_of_its_lines():
    ax = glmpy.cv_glmnet("body_mass_g ~ .", BIRDS, alpha=1, nlambda=20).plot("path")
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert box.y0 >= 0
    assert not box.overlaps(ax.bbox)
    assert not box.overlaps(ax.xaxis.label.get_window_extent())
