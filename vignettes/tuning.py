# %% [markdown]
# # Tuning alpha and lambda, and its common mistakes

# %%
import numpy as np
import polars as pl
from output_folder import save

from glmpy import cv_glmnet, datasets

cars = datasets.load_automobiles().drop_nulls()
formula = "log(price) ~ ."
cv = cv_glmnet(formula, cars)

# %% [markdown]
# ## Mistake 1: one lambda for every alpha
#
# A lambda means something only beside its alpha: ridge's best is over ten times the lasso's here.
# So each alpha has its own grid, and all are scored on the same folds.

# %%
print(cv.compare_alphas())
save(cv.plot("surface"), "tuning_surface")

# %% [markdown]
# ## Mistake 2: reading meaning into the winning alpha
#
# `difference` is each alpha's loss less the winner's, and `se` its standard error over the folds.
# None is distinguishable, and another shuffle can crown another alpha. `repeats` averages over
# shuffles. That steadies the curve but adds no data, so `cvsd` stays that of one shuffle.

# %%
print("Winners by seed:", [cv_glmnet(formula, cars, seed=seed).alpha for seed in range(6)])
repeated = cv_glmnet(formula, cars, repeats=3)
print(repeated.choose("min"))
save(repeated.plot("alpha"), "tuning_alpha")

# %% [markdown]
# When models tie, prefer a small one. "1se" stays with the winning alpha; "sparsest" takes the
# fewest terms within one standard error, over all alphas. A factor counts as one term.

# %%
for rule in ("min", "1se", "sparsest"):
    names = cv.coef(rule, nonzero=True)["term"][1:]
    chosen, size = cv.choose(rule), names.str.replace(r"\[.*", "").n_unique()
    print(f"{rule:9} alpha {chosen.alpha:<5g} {size} terms, error {chosen.cvm:.4f}")

# %% [markdown]
# ## Mistake 3: folds that do not resemble the use
#
# Cars of one make share parts and a pricing policy. Random folds measure the error for a new car of
# a known make. For a make never seen, keep each make within one fold: the error more than doubles.

# %%
by_make = cv_glmnet(formula, cars, groups="make")
print(f"Known make: {cv.choose().cvm:.4f}. New make: {by_make.choose().cvm:.4f}.")

# %% [markdown]
# To forecast, train on the past alone. `splitter` takes a scikit-learn splitter, or pairs of
# training and test positions. Here each season of penguins is predicted from the earlier ones.

# %%
birds = datasets.load_penguins().drop_nulls()
year = birds["year"].to_numpy()
seasons = [(np.flatnonzero(year < now), np.flatnonzero(year == now)) for now in (2008, 2009)]
forecast = cv_glmnet("body_mass_g ~ . - year", birds, splitter=seasons)
best = (pl.col("alpha") == forecast.alpha) & (pl.col("lambda") == forecast.lambda_min)
print(forecast.fold_results.filter(best))

# %% [markdown]
# ## Mistake 4: expecting one lambda both to select and to shrink
#
# A lambda strong enough to drop the noise also shrinks the real effects. `adaptive=True` eases the
# penalty on features that a first ridge fit finds large. `relax=True` blends each fit with an
# unpenalized refit of its features, and tunes the blend, gamma. Both give a smaller model here.
# A warning counts the refits that are left out because their columns are collinear.

# %%
for name, options in {
    "lasso": {},
    "adaptive": {"adaptive": True},
    "relaxed": {"relax": True},
}.items():
    tuned = cv_glmnet("body_mass_g ~ .^2", birds, alpha=1, lambda_min_ratio=0.01, **options)
    size = tuned.coef("1se", nonzero=True).height - 1
    print(f"{name:9} {size} coefficients at 1se, error {tuned.choose('1se').cvm:,.0f}")
save(tuned.plot(), "tuning_relaxed")

# %% [markdown]
# ## Mistake 5: reporting the least error as the model's error
#
# It was picked for being least. `honest_error.py` shows what to report.
