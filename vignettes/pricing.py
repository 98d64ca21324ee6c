# %% [markdown]
# # Pricing motor insurance
#
# A tariff needs bands of age, a scale that never rewards a worse record, and a rate for each of
# hundreds of postcodes, most with few claims. These policies are simulated, so the truth is known.

# %%
import numpy as np
import polars as pl
from output_folder import save

from glmpy import cv_glmnet

rng = np.random.default_rng(0)
n = 40_000
age, malus = rng.integers(18, 86, n), rng.geometric(0.25, n).clip(max=12)
postcode, cover = rng.integers(300, size=n), rng.choice(["basic", "full"], n)
years = rng.uniform(0.2, 1, n)
log_rate = (
    np.select([age <= 24, age <= 30, age <= 70], [-1.0, -1.4, -1.8], -1.5)
    + 0.08 * malus.clip(max=8)
    + rng.normal(0, 0.25, 300)[postcode]
    + 0.15 * (cover == "full")
)
claims = rng.poisson(years * np.exp(log_rate))
policies = pl.DataFrame({"age": age, "malus": malus, "postcode": postcode, "cover": cover})
policies = policies.with_columns(years=years, claims=claims)
train, test = policies[: n // 2], policies[n // 2 :]

# %% [markdown]
# `fuse` penalizes the jumps of a step function, so neighbouring ages share a rate unless the claims
# say otherwise. `pool` shrinks each postcode towards the average, the more so the less data it has.

# %%
terms = "fuse(age, bins=70) + fuse(malus, monotone='increasing') + pool(postcode) + cover"
options = {"family": "poisson", "alpha": 1}
cv = cv_glmnet(f"claims ~ {terms} + offset(log(years))", train, **options)
print(cv.summary())
save(cv.effects().plot(), "pricing_effects")

# %% [markdown]
# The largest jumps of age lie near the true ones, at 24, 30 and 70, and the postcodes' standard
# deviation is near its true 0.25. The tariff is the `ratio` of each band:

# %%
print(cv.effects(terms=["fuse(age, bins=70)"]).to_frame().select("level", "ratio", "weight"))
(sd,) = cv.fit.pooled_sd.values()
print(f"Postcodes vary with an sd of {sd:.2f}")

# %% [markdown]
# ## Does it pay?
#
# A lasso on plain factors knows nothing of which ages are neighbours, and does worse on new
# policies.

# %%
factors = "factor(age) + factor(malus) + factor(postcode) + cover"
plain = cv_glmnet(f"claims ~ {factors} + offset(log(years))", train, **options)
deviance = {"fused": cv.assess(test)["deviance"][0], "plain": plain.assess(test)["deviance"][0]}
print(deviance)
save(cv.calibration(test, by="age").plot(), "pricing_calibration")

# %% [markdown]
# The rating engine needs no Python: the whole tariff is one SQL expression.

# %%
print(f"{len(cv.to_sql()):,} characters of SQL")
