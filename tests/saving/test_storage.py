"""Saving, loading and pickling."""

import datetime
import io
import json
import pickle
import runpy
import zipfile
from pathlib import Path

import joblib
import numpy as np
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

import glmpy
from glmpy import GlmpyError, cv_glmnet, families, glmnet

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.DataWarning", "ignore::glmpy.GridWarning")
SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture(scope="module")
def df():
    rng, n = np.random.default_rng(0), 120
    a, b = rng.normal(size=(2, n))
    return pl.DataFrame(
        {
            "a": a,
            "b": b,
            "holes": np.where(np.arange(n) % 11 == 0, np.nan, rng.normal(size=n)),
            "g": rng.choice(["u", "v", "w"], n),
            "day": [datetime.date(2020, 1, 1 + k % 3) for k in range(n)],
            "w": rng.uniform(0.5, 2, n),
            "y": np.exp(a / 2 + rng.normal(size=n) / 3),
            "count": rng.poisson(np.exp(a / 2)),
            "flag": a + 2 * rng.normal(size=n) > 0,
        }
    )


@pytest.fixture
def file(tmp_path):
    return tmp_path / "fit.glmpy"


def edit(file, change):
    """Rewrite a file after `change(manifest, members)`."""
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop("manifest.json"))
    change(manifest, members)
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in {**members, "manifest.json": json.dumps(manifest)}.items():
            archive.writestr(name, content)


MODELS = [
    ("y ~ bs(a, df=4) + g:b + C(g, contr.sum) + scale(b)", {}),
    ("y ~ a + factor(day) + day", {"alpha": 0}),
    ("y ~ 1", {}),
    ("y ~ a + holes + g", {}),
    ("y ~ a + holes + ns(holes, df=2)", {"na_action": "impute"}),
    ("y ~ a + g - 1", {"weights": "w", "offset": "b", "standardize": False}),
    ("y ~ a + b + g", {"group_terms": True, "adaptive": True}),
    ("y ~ a + b + g", {"upper_limits": 0.1, "exclude": lambda X: ["b"]}),
    ("y + count ~ a + b", {}),
    ("flag ~ a + g", {"family": families.Binomial("probit"), "relax": True}),
    ("cbind(count, w) ~ a", {"family": "binomial"}),
    ("count ~ a + offset(log(w))", {"family": "poisson"}),
    ("count ~ a + b", {"family": families.NegativeBinomial(2)}),
    ("count ~ a + b", {"family": families.Tweedie(1.2)}),
    ("y ~ a + b", {"family": "gamma"}),
    ("y ~ a + b", {"family": families.InverseGaussian()}),
    ("g ~ a + b", {"family": "multinomial", "type_multinomial": "grouped"}),
    ("day ~ a + b", {"family": "multinomial"}),
    ("Surv(y, flag) ~ a + b + strata(g)", {"family": "cox", "cox_ties": "breslow"}),
]


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_a_path_comes_back_the_same_on_and_off_its_grid(df, file, formula, options):
    fit = glmnet(formula, df, nlambda=5, **options)
    fit.save(file)
    loaded = glmpy.load(file)
    assert loaded.family == fit.family
    assert loaded.lambda_max == fit.lambda_max
    assert str(loaded.summary()) == str(fit.summary())
    assert_frame_equal(loaded.coef(standardized=True), fit.coef(standardized=True))
    assert_allclose(loaded.predict(df), fit.predict(df), rtol=1e-12)
    with pytest.raises(GlmpyError, match="data=df"):
        loaded.coef(0.0123)
    assert_frame_equal(glmpy.load(file, df).coef(0.0123), fit.coef(0.0123))


def test_a_tuning_comes_back_the_same(df, file):
    options = {"family": "binomial", "type_measure": "auc", "relax": True, "nlambda": 6}
    cv = cv_glmnet("flag ~ a + b + g", df, nfolds=3, repeats=2, **options)
    cv.save(file)
    loaded = glmpy.load(file, df)
    assert isinstance(loaded, glmpy.CVGlmnetFit)
    assert_frame_equal(loaded.fold_results, cv.fold_results)
    assert_frame_equal(loaded.results, cv.results)
    assert str(loaded.summary()) == str(cv.summary())
    assert_frame_equal(loaded.coef(0.0123, alpha=0.25), cv.coef(0.0123, alpha=0.25))
    before = file.read_bytes()
    loaded.save(file)
    assert file.read_bytes() == before


def test_a_loaded_tuning_refuses_stability_as_it_lacks_the_groups(df, file):
    cv_glmnet("y ~ a + b", df, groups="g", nfolds=3, alpha=1).save(file)
    with pytest.raises(GlmpyError, match="Tune again"):
        glmpy.load(file, df).stability()


def test_folds_labelled_by_dates_are_saved_as_text(df, file):
    cv_glmnet("y ~ a", df, foldid="day", alpha=1).save(file)
    assert glmpy.load(file).fold_results["fold"][0] == "2020-01-01"


@pytest.mark.parametrize("kind", [np.asarray, np.float32, scipy.sparse.csr_array])
def test_a_fit_to_arrays_takes_its_arrays_back(df, file, kind):
    X, given = kind(df["a", "holes"].to_numpy()), {"weights": df["w"], "offset": df["b"]}
    fit = glmnet(X, df["y"], **given)
    fit.save(file)
    assert_frame_equal(glmpy.load(file, X, y=df["y"], **given).coef(0.0123), fit.coef(0.0123))
    with pytest.raises(GlmpyError, match="not what the fit was made from"):
        glmpy.load(file, X, y=df["y"], offset=df["b"])
    with pytest.raises(GlmpyError, match="pass data="):
        glmpy.load(file, y=df["y"])


def test_other_data_is_refused_at_once(df, file):
    glmnet("y ~ a + g", df).save(file)
    for other in (df[1:], df.with_columns(pl.col("a") + 1e-6), df.with_columns(y=pl.col("w"))):
        with pytest.raises(GlmpyError, match="not what the fit was made from"):
            glmpy.load(file, other)


def test_a_streamed_fit_streams_again(df, file):
    lazy = pl.concat([df] * 20).lazy()
    fit = glmnet("y ~ a + holes + g", lazy, weights="w", memory_limit=100_000)
    fit.save(file)
    loaded = glmpy.load(file, lazy)
    assert_frame_equal(loaded.coef(0.0123), fit.coef(0.0123))
    assert loaded.passes > 0
    with pytest.raises(GlmpyError, match="not what the fit was made from"):
        glmpy.load(file, lazy.with_columns(pl.col("a") * 2)).coef(0.0123)


def test_a_users_function_must_be_passed_and_is_not_looked_up(df, file):
    def hinge(x):
        return np.maximum(x, 0)

    fit = glmnet("y ~ hinge(a)", df)
    fit.save(file)
    with pytest.raises(GlmpyError, match="functions="):
        glmpy.load(file)
    assert_array_equal(glmpy.load(file, functions={"hinge": hinge}).predict(df), fit.predict(df))


def test_a_users_family_must_be_passed(df, file):
    class Mine(families.Poisson):
        pass

    fit = glmnet("count ~ a", df, family=Mine())
    fit.save(file)
    for wrong in (None, families.Poisson(), Mine("sqrt")):
        with pytest.raises(GlmpyError, match="family=Mine"):
            glmpy.load(file, family=wrong)
    assert_array_equal(glmpy.load(file, family=Mine()).predict(df), fit.predict(df))


def test_truncated_foreign_and_newer_files_are_named_as_such(df, file):
    fit = glmnet("y ~ a", df)
    fit.save(file)
    whole = file.read_bytes()
    for content in (b"", whole[:100], whole[:-10], pickle.dumps(fit)):
        file.write_bytes(content)
        with pytest.raises(GlmpyError, match="truncated or damaged"):
            glmpy.load(file)
    with file.open("wb") as handle:
        np.savez(handle, a=[1])
    with pytest.raises(GlmpyError, match="not written by glmpy"):
        glmpy.load(file)
    fit.save(file)
    edit(file, lambda manifest, _: manifest.update(version=manifest["version"] + 1))
    with pytest.raises(GlmpyError, match="Upgrade"):
        glmpy.load(file)
    with pytest.raises(FileNotFoundError):
        glmpy.load(file.with_name("absent"))


def test_a_flipped_byte_is_an_error_or_changes_nothing(df, file):
    fit = glmnet("y ~ a", df, nlambda=3)
    fit.save(file)
    whole, refused = file.read_bytes(), 0
    for at in range(0, len(whole), 23):
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            loaded = glmpy.load(file)
        except GlmpyError:
            refused += 1
        else:
            assert_array_equal(loaded.beta, fit.beta)
    assert refused > 50


@pytest.mark.parametrize("array", [[0, 7], [1, 0], [0], [0.0, 1.0], [None, None]])
def test_an_array_that_does_not_suit_the_model_is_refused(df, file, array):
    def change(manifest, members):
        np.save(buffer := io.BytesIO(), np.array(array))
        members[manifest["paths"][0]["fits"]["columns"]] = buffer.getvalue()

    glmnet("y ~ a + b", df, alpha=0).save(file)
    edit(file, change)
    with pytest.raises(GlmpyError, match="damaged"):
        glmpy.load(file)


def test_a_failed_save_leaves_the_old_file_and_no_other(df, file, monkeypatch):
    def full(*args, **kwargs):
        raise OSError(28, "No space left on device")

    file.write_bytes(b"old")
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(OSError, match=r"fit\.glmpy"):
        glmnet("y ~ a", df).save(file)
    assert [(path, path.read_bytes()) for path in file.parent.iterdir()] == [(file, b"old")]


@pytest.mark.parametrize("way", ["save", "pickle", "joblib"])
def test_no_stored_form_holds_a_training_value(df, file, way):
    cv = cv_glmnet("y ~ a + scale(b) + g", df, weights="w", keep=True, nlambda=10, nfolds=3)
    if way == "save":
        cv.save(file)
        with zipfile.ZipFile(file) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
        loaded = glmpy.load(file)
    elif way == "pickle":
        loaded = pickle.loads(content := pickle.dumps(cv))
    else:
        joblib.dump(cv, file)
        content, loaded = file.read_bytes(), joblib.load(file)
    assert_allclose(loaded.predict(df), cv.predict(df), rtol=1e-12)
    assert cv.fit.lambdas[3].tobytes() in content  # so the search below can find a number
    for value in df["a", "b", "w", "y"].to_numpy().ravel():
        forms = value.tobytes(), value.tobytes()[::-1], str(value).encode()
        assert not any(form in content for form in forms)


@pytest.mark.parametrize("name", ["splines", "cox", "relaxed", "tuned"])
def test_files_of_format_1_still_open(name):
    script = runpy.run_path(str(SAVED / "make.py"))
    frame = script["frames"]()[name]
    model = glmpy.load(SAVED / f"{name}.glmpy", frame)
    expected = json.loads((SAVED / "expected.json").read_text())[name]
    assert_allclose(script["answers"](name, model, frame), expected, rtol=1e-10)
