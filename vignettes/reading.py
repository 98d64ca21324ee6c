# %% [markdown]
# # From tuning to a model that others can read and run
#
# How often will a person see a doctor in a year? This tunes a model on the RAND experiment,
# explains it term by term, checks it, and hands it over. `fuse` lets the fit choose bands, and
# `keep=True` keeps the out-of-fold predictions for the checks.

# %%
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
from output_folder import save

from glmpy import cv_glmnet, datasets

health = pl.Enum(["poor", "fair", "good", "excellent"])
people = datasets.load_doctor_visits().drop_nulls().cast({"health": health})
formula = """visits ~ fuse(coinsurance, monotone='decreasing') + fuse(age, bins=10) + sex + health
    + ns(chronic_disease, df=3) + log1p(income) + family_size + physical_limitation + mental_health
    + offset(log(years))"""
cv = cv_glmnet(formula, people, family="poisson", keep=True)
print(cv.summary())

# %% [markdown]
# ## What each term does
#
# A ratio of 1.2 is 20% more visits a year than at the term's average. The bars show where the
# people are: trust a curve less where they are few.

# %%
effects = cv.effects()
save(effects.plot(), "reading_effects")
plans = effects.to_frame().filter(pl.col("term").str.contains("coinsurance"))
print(plans.select("level", "ratio", "weight"))

# %% [markdown]
# ## Why one person's prediction is high
#
# The parts of a link add up, so their exponentials multiply to the predicted number of visits.

# %%
person = people[int(np.argmax(cv.predict(people, offset=0)))]
factors = cv.predict(person, type="terms").unpivot(variable_name="term", value_name="part")
factors = factors.with_columns(factor=pl.col("part").exp())
print(factors.sort("factor", descending=True))
print(f"Product {factors['factor'].product():.1f}; prediction {cv.predict(person)[0]:.1f}")

# %% [markdown]
# ## Is it right on average?
#
# Each person is predicted by the fold that left them out. The groups expected to visit most do so,
# at over twice the rate of those expected to visit least. Calibration by a column that the model
# lacks, here education, would show a pattern if that column were needed.

# %%
fifths = cv.calibration(bins=5)
print(fifths)
rates = fifths.to_frame()["observed"]
print(f"The top fifth visits {rates[-1] / rates[0]:.1f} times as often as the bottom fifth")
save(fifths.plot(), "reading_calibration")
save(cv.calibration(by="education", bins=5).plot(), "reading_education")

# %% [markdown]
# ## Hand it over
#
# The model becomes one SQL expression, which reads only the columns that it uses. SQLite, which
# comes with Python, gives glmpy's predictions from it.

# %%
sql = cv.to_sql(dialect="sqlite")
print(f"{len(sql):,} characters of SQL, starting {sql[:60]}")
with closing(sqlite3.connect(":memory:")) as database:
    database.execute(f"CREATE TABLE people ({', '.join(people.columns)})")
    database.executemany(
        f"INSERT INTO people VALUES ({', '.join('?' * people.width)})", people.rows()
    )
    scored = np.ravel(database.execute(f"SELECT {sql} FROM people").fetchall())
gap = np.abs(scored / cv.predict(people) - 1).max()
print(f"Largest relative difference from predict: {gap:.0e}")
