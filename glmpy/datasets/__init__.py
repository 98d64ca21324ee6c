"""Small real data sets for examples and tests. README.md in this folder gives the credits."""

from __future__ import annotations

from importlib.resources import files

import polars as pl

__all__ = ["load_automobiles", "load_breast_cancer", "load_doctor_visits", "load_penguins"]


def _read(name: str) -> pl.DataFrame:
    return pl.read_csv((files(__name__) / f"{name}.csv").read_bytes(), infer_schema_length=None)


def load_automobiles() -> pl.DataFrame:
    """Prices of 205 cars sold in the United States in 1985, for regression.

    The measures of size, power and fuel use are strongly correlated, and the factors have many
    rare levels. 12 rows hold a null, 4 of them in ``price``.

    Returns
    -------
    polars.DataFrame
        ``price`` in dollars; the factors ``make``, ``fuel_type``, ``aspiration``, ``doors``,
        ``body_style``, ``drive_wheels``, ``engine_location``, ``engine_type``, ``cylinders`` and
        ``fuel_system``; and the numbers ``wheel_base``, ``length``, ``width``, ``height``,
        ``curb_weight``, ``engine_size``, ``bore``, ``stroke``, ``compression_ratio``,
        ``horsepower``, ``peak_rpm``, ``city_mpg`` and ``highway_mpg``.

    Notes
    -----
    Source: Schlimmer (1985), Automobile, UCI Machine Learning Repository,
    https://doi.org/10.24432/C5B01C. Licence: CC BY 4.0.

    Examples
    --------
    >>> from glmpy.datasets import load_automobiles
    >>> load_automobiles().shape
    (205, 24)
    """
    return _read("automobiles")


def load_breast_cancer() -> pl.DataFrame:
    """Time to recurrence after surgery in 198 breast cancer patients, for Cox models.

    Returns
    -------
    polars.DataFrame
        ``months`` to recurrence or to the end of follow-up; ``recurred``, 1 or 0 (censored);
        the ``mean_``, ``se_`` and ``worst_`` of ten measures of cell nuclei (``radius``,
        ``texture``, ``perimeter``, ``area``, ``smoothness``, ``compactness``, ``concavity``,
        ``concave_points``, ``symmetry``, ``fractal_dimension``); ``tumor_size`` in cm; and
        ``positive_nodes``, a count of lymph nodes with 4 nulls.

    Notes
    -----
    Source: Wolberg, Street and Mangasarian (1995), Breast Cancer Wisconsin (Prognostic), UCI
    Machine Learning Repository, https://doi.org/10.24432/C5GK50. Licence: CC BY 4.0.

    Examples
    --------
    >>> from glmpy.datasets import load_breast_cancer
    >>> load_breast_cancer()["recurred"].sum()
    47
    """
    return _read("breast_cancer")


def load_doctor_visits() -> pl.DataFrame:
    """Visits to a doctor by 1,232 people, for count models with an exposure.

    One row is one person at one site of the RAND Health Insurance Experiment (1974-1982), which
    assigned families to insurance plans at random. Most were followed for three or five years,
    so a model of ``visits`` needs ``offset(log(years))``. The counts are overdispersed.

    Returns
    -------
    polars.DataFrame
        ``visits`` and ``years`` over the whole follow-up, then, from the first year:
        ``coinsurance`` (the percentage paid by the patient), ``deductible`` (1 for the individual
        deductible plan), ``age``, ``sex``, family ``income``, years of ``education`` of the head
        of the household, ``family_size``, self-rated ``health`` (four levels), and the scores
        ``chronic_disease``, ``physical_limitation`` and ``mental_health``.

    Notes
    -----
    Source: the RAND Corporation, in the extract of Cameron and Trivedi (2005), Microeconometrics:
    Methods and Applications. Licence: public domain.

    Examples
    --------
    >>> from glmpy.datasets import load_doctor_visits
    >>> load_doctor_visits().columns[:2]
    ['visits', 'years']
    """
    return _read("doctor_visits")


def load_penguins() -> pl.DataFrame:
    """Measurements of 344 penguins near Palmer Station, Antarctica, with factors and nulls.

    BaseFamily ``body_mass_g`` for regression, ``sex`` for two classes and ``species`` for three.
    11 rows hold a null.

    Returns
    -------
    polars.DataFrame
        ``species``, ``island``, ``bill_length_mm``, ``bill_depth_mm``, ``flipper_length_mm``,
        ``body_mass_g``, ``sex`` and ``year``.

    Notes
    -----
    Source: Kristen Gorman and the Palmer Station Long Term Ecological Research Program, as
    prepared by Horst, Hill and Gorman (2020), palmerpenguins. Licence: CC0.

    Examples
    --------
    >>> from glmpy.datasets import load_penguins
    >>> sorted(load_penguins()["species"].unique())
    ['Adelie', 'Chinstrap', 'Gentoo']
    """
    return _read("penguins")
