# %% [markdown]
# # How sure are we of one effect?
#
# Does a turbocharger raise a car's price, beyond what its other features would? There are 193 cars
# and over 60 columns to adjust for. The tempting way is to let a tuned lasso pick some, refit
# those with no penalty, and read off the interval.

# %%
import polars as pl
from output_folder import save

from glmpy import cv_glmnet, datasets, infer

cars = datasets.load_automobiles().drop_nulls()
turbo = "aspiration[turbo]"
cv = cv_glmnet("log(price) ~ .", cars, alpha=1)
picked = cv.coef("1se", nonzero=True)["term"].to_list()[1:]
columns = cv.model_matrix(cars).select(picked).with_columns(cars["price"])
naive = infer("log(price) ~ .", columns, of=turbo, penalty_factor=0)  # 0 keeps every control in

# %% [markdown]
# That lasso looked only for columns that predict the price. One that goes with turbochargers adds
# little once the turbocharger is in the model, so it is left out, and the turbocharger takes its
# credit. Double selection also keeps the columns that predict the turbocharger.

# %%
found = infer("log(price) ~ .", cars, of="aspiration")
print(found.summary())
save(found.plot(), "one_effect_interval")

both = pl.concat([naive.to_frame(), found.to_frame()])
print(both.with_columns(term=pl.Series(["naive refit", "double selection"])))
print("Only double selection adjusts for:", sorted(set(found.controls) - set(picked)))

# %% [markdown]
# The naive refit finds a premium of about 9%, and its interval leaves out 0. Double selection's is
# nearly twice as wide, and holds 0: these cars cannot tell a turbocharger's worth from that of the
# engines that it comes with. Neither is the effect of fitting one, since horsepower is held fixed.
#
# ## And of one prediction?
#
# That is another question, which the tuning's held-out errors answer.

# %%
print(cv.predict_interval(cars[:3], level=0.9).select(pl.all().exp().round()))
