"""Links, offsets, awkward names and large models, exported and run."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from engines import DIALECTS, ENGINES, RUN, assert_agrees, exported, in_postgres

import glmpy
from glmpy import families
from glmpy.export.links import means
from glmpy.export.tree import constant

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.DataWarning")
SAVED = Path(__file__).parents[1] / "saved"
RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=(2, 200))
TRAIN = pl.DataFrame(
    {
        "x": X,
        "z": Z,
        "g": RNG.choice(list("abc"), 200),
        "exposure": RNG.uniform(0.5, 2, 200),
        "amount": RNG.gamma(20, np.exp(0.2 * X) / 20),
        "event": RNG.logistic(size=200) < X,
        "grade": np.array(["it's", "low", "top"])[np.digitize(Z + RNG.normal(size=200), [-1, 1])],
    }
)
EXTREMES = [-1e6, -900, -720, -30, -8, 0, None, 8, 30, 720, 900, 1e6]
NEW = TRAIN[: len(EXTREMES)].with_columns(x=pl.Series(EXTREMES, strict=False))
LINKS = ["log", "identity", "sqrt", "inverse", "1/mu^2"]
MODELS = [
    *(("amount", families.Gamma(link)) for link in LINKS),
    *(("event", families.Binomial(link)) for link in ("logit", "probit", "cloglog")),
    ("amount", families.Tweedie(1.5)),
    ("amount", families.Quantile(0.8)),
    ("amount", families.Huber()),
    ("grade", "multinomial"),
    ("cbind(amount, exposure)", "mgaussian"),
    ("Surv(amount, event)", "cox"),
    ("Surv(amount, event + (z > 1))", families.FineGray(1)),
    ("floor(x + z)", "ordinal"),
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("response", "family"), MODELS, ids=str)
def test_every_link_up_to_extreme_values(response, family, engine):
    fit = glmpy.glmnet(f"{response} ~ x + z + g", TRAIN, family=family, lambdas=[0.02])
    for type in ("link", "response"):
        assert_agrees(engine, fit, NEW, 0.02, type)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("engine", ENGINES)
def test_small_probabilities_keep_their_digits(link, engine):
    fit = glmpy.glmnet("event ~ x", TRAIN, family=families.Binomial(link), lambdas=[0])
    new = pl.DataFrame({"x": np.linspace(-45, 10, 500)})
    found = exported(engine, fit, new, 0)[:, 0].astype(float)
    np.testing.assert_allclose(found, fit.predict(new, 0), 1e-11, 1e-300)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("response", "family"),
    [("event", "binomial"), ("grade", "multinomial"), ("floor(z + amount)", "ordinal")],
)
def test_classes(response, family, engine):
    fit = glmpy.glmnet(f"{response} ~ x + z", TRAIN, family=family, lambdas=[0.001])
    expected = [None if v != v else v for v in fit.predict(NEW, 0.001, "class").tolist()]
    assert exported(engine, fit, NEW, 0.001, "class")[:, 0].tolist() == expected


@pytest.mark.parametrize("engine", ENGINES)
def test_ordered_classes_that_had_no_weight(engine):
    rows = TRAIN.with_columns(y=pl.Series((X + Z).round()).clip(-2, 2))
    fit = glmpy.glmnet(
        "y ~ x", rows, family="ordinal", weights=rows["y"].abs() == 1, lambdas=[0.01]
    )
    assert_agrees(engine, fit, NEW, 0.1)


def test_every_built_in_family_has_an_export():
    for cls in families.FAMILIES.values():
        family = object.__new__(cls)
        object.__setattr__(family, "link", "log")
        assert means(family, [constant(0.0)])


@pytest.mark.parametrize("engine", ENGINES)
def test_offsets(engine):
    new = TRAIN[:5].with_columns(exposure=pl.Series([0, 1, None, -1, np.inf], strict=False))
    options = {"family": "poisson", "lambdas": [0.01], "na_action": "impute"}
    fit = glmpy.glmnet("amount ~ x + offset(log(exposure))", TRAIN, offset="z", **options)
    assert_agrees(engine, fit, new, 0.01)
    assert exported(engine, fit, new, 0.01)[0, 0] == 0
    assert_agrees(engine, fit, new, 0.01, offset="x")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_fit_to_arrays_reads_numbered_columns_and_a_named_offset(engine):
    fit = glmpy.glmnet(np.c_[X, Z], TRAIN["amount"], offset=Z / 10, lambdas=[0.01])
    new = pl.DataFrame({"x1": Z, "x0": X, "shift": Z / 10})
    found = exported(engine, fit, new, 0.01, offset="shift")[:, 0].astype(float)
    np.testing.assert_allclose(found, fit.predict(np.c_[X, Z], 0.01, offset=Z / 10), 1e-12)
    with pytest.raises(glmpy.GlmpyError, match="Name its column in offset="):
        exported(engine, fit, new, 0.01)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_relaxed_tuned_model_and_one_with_no_terms(engine):
    cv = glmpy.cv_glmnet("amount ~ x + z + g", TRAIN, relax=True, nlambda=8, nfolds=3)
    assert_agrees(engine, cv, TRAIN, "1se", gamma=0.5)
    assert_agrees(engine, cv, TRAIN.select("event"), np.inf)


@pytest.mark.parametrize("engine", ENGINES)
def test_files_of_format_1(engine, monkeypatch):
    monkeypatch.syspath_prepend(SAVED)
    from make_types import frame

    fit = glmpy.load(SAVED / "types.glmpy")
    new = frame()
    if engine != "polars":  # which alone keeps a column's zone
        new = new.with_columns(pl.col("at").dt.replace_time_zone(None))
    assert_agrees(engine, fit, new, 0.1)
    for other in (pl.col("at"), pl.col("at").dt.date(), pl.col("event")):  # it recorded no types
        assert_agrees(engine, fit, new.with_columns(gaps=other, small=other), 0.1)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["splines", "cox", "relaxed", "tuned"])
def test_each_kind_of_fit_in_format_1(name, engine):
    fit = glmpy.load(SAVED / f"{name}.glmpy")
    load = glmpy.datasets.load_breast_cancer if name == "cox" else glmpy.datasets.load_penguins
    assert_agrees(engine, fit, load()[:12], "min" if name == "tuned" else fit.lambdas[-1])


AWKWARD = [
    *(
        "it's",
        'say "a"',
        "back\\",
        "\\'; --",
        "/* a",
        "a */",
        "-- a",
        "a`b",
        "{0}",
        "%s",
        "$1",
        "?",
    ),
    *("two\nlines", "größe", "^x$", "*", "select", "link", "eta", " "),
]


@pytest.mark.parametrize("engine", ENGINES)
def test_names_and_levels_stay_text(engine):
    levels = [*AWKWARD, "", "IT'S"]
    columns = {name: RNG.normal(size=200) for name in AWKWARD}
    frame = pl.DataFrame(columns | {"g'": np.resize(levels, 200), "y": X})
    fit = glmpy.glmnet("y ~ .", frame, alpha=0, lambdas=[0.1])
    assert_agrees(engine, fit, frame, 0.1)
    if engine == "postgres":
        old = in_postgres(
            frame, fit.to_sql(0.1, dialect=engine), "SET standard_conforming_strings = off"
        )
        np.testing.assert_allclose(np.ravel(old), fit.predict(frame, 0.1))


def test_names_that_an_engine_cannot_tell_apart():
    long = "n" * 63
    frame = pl.DataFrame({"y": X + Z, "x": X, "X": Z, "Y": Z, long: X, long + "2": Z})
    fit = glmpy.glmnet("y ~ x + X", frame, lambdas=[0])
    for dialect in ("duckdb", "sqlite"):
        with pytest.raises(glmpy.GlmpyError, match=r"cannot tell the columns 'X'.* 'x' apart"):
            fit.to_sql(0, dialect=dialect)
    assert '"X"' in fit.to_sql(0, dialect="postgres")
    with pytest.raises(glmpy.GlmpyError, match="PostgreSQL cannot tell"):
        glmpy.glmnet(f"y ~ {long} + {long}2", frame, lambdas=[0]).to_sql(0, dialect="postgres")
    with pytest.warns(glmpy.DataWarning, match="must hold only 'Y'"):
        glmpy.glmnet("y ~ Y", frame, lambdas=[0]).to_sql(0)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_column_that_is_not_there_is_an_error(dialect):
    sql = glmpy.glmnet("amount ~ x + g", TRAIN, lambdas=[0]).to_sql(0, dialect=dialect)
    with pytest.raises(Exception, match=r"(?i)column.*\bg\b"):
        RUN[dialect](TRAIN.drop("g"), sql)


@pytest.mark.parametrize("engine", ENGINES)
def test_five_thousand_terms(engine):
    frame = pl.DataFrame(RNG.normal(size=(12, 100))).with_columns(y=np.arange(12) % 2)
    fit = glmpy.glmnet("y ~ .^2", frame, family="binomial", alpha=0, lambdas=[1])
    assert fit.df[0] > 5000
    assert_agrees(engine, fit, frame, 1)


@pytest.mark.parametrize("engine", ENGINES)
def test_five_thousand_levels(engine):
    frame = pl.DataFrame({"g": [f"level {k}" for k in range(5000)], "y": RNG.normal(size=5000)})
    fit = glmpy.glmnet("y ~ g", frame, alpha=0, lambdas=[1])
    assert_agrees(engine, fit, frame[::100].extend(pl.DataFrame({"g": "new", "y": 0.0})), 1)
    assert len(fit.to_expr(1).meta.root_names()) < 5


def test_fused_bands_are_merged():
    frame = pl.DataFrame({"age": np.arange(10.0).repeat(10)})
    fit = glmpy.glmnet("y ~ fuse(age)", frame.with_columns(y=pl.col("age") > 4), lambdas=[0.01])
    sql = fit.to_sql(0.01)
    assert "<= 4.5" in sql and sql.count("<=") == 1


def test_what_cannot_be_exported_is_named():
    def hinge(x):
        return np.maximum(x, 0)

    class Mine(families.Poisson):
        def linkinv(self, eta):
            return np.exp(eta)

    fit = glmpy.glmnet("amount ~ x + scale(hinge(z))", TRAIN, family=Mine(), lambdas=[0.1, 0])
    with pytest.raises(glmpy.GlmpyError, match="your function 'hinge'"):
        fit.to_expr(0, "link")
    with pytest.raises(glmpy.GlmpyError, match=r"Mine\.linkinv is your own"):
        fit.to_sql(0.1)
    assert_agrees("polars", fit, TRAIN, 0.1, "link")  # where hinge() is not used
    with pytest.raises(glmpy.GlmpyError, match="one"):
        fit.to_expr()
    with pytest.raises(glmpy.GlmpyError, match="dialect must be"):
        fit.to_sql(0.1, dialect="mysql")
