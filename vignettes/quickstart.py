# %% [markdown]
# # Quick start
#
# What set the price of a car in 1985? The data has 205 cars, 13 correlated measurements, 10 factors
# and a few nulls. One call codes the factors, drops the incomplete rows with a warning, and tunes
# alpha (the mix of ridge and lasso) and lambda (the strength) on the same ten folds.

# %%
import numpy as np
from output_folder import save

from glmpy import cv_glmnet, datasets

cars = datasets.load_automobiles()
cv = cv_glmnet("log(price) ~ .", cars)
print(cv.summary())

# %% [markdown]
# Weight matters most, and some makes carry a premium. The six alphas predict about equally well.
#
# The plots show each alpha's held-out error, the best of each, both together, the coefficients as
# the penalty eases, and the selected model.

# %%
for kind in ("curves", "alpha", "surface", "path", "coef"):
    save(cv.plot(kind), f"quickstart_{kind}")

# %% [markdown]
# `coef` and `predict` use the best model. `s="1se"` asks for a smaller one, whose error is within a
# standard error of the best. Predictions are of the formula's left side, here the log of the price.

# %%
print(cv.coef(s="1se", nonzero=True))

# %% [markdown]
# Four cars have no price. One has a kind of engine that no priced car has, and a warning says so.

# %%
unpriced = cars.filter(cars["price"].is_null())
dollars = np.exp(cv.predict(unpriced)).round()
print(unpriced.select("make", "body_style", "horsepower", predicted_price=dollars))
