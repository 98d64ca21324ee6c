# %% [markdown]
# # Formulas and factors
#
# Text columns are factors. Each level gets a column, so that the penalty favours no baseline; a
# two-level factor needs only one. R's spellings work for transforms and interactions.

# %%
import polars as pl
from output_folder import save

from glmpy import cv_glmnet, datasets, glmnet

cars = datasets.load_automobiles().filter(pl.col("price").is_not_null())
fit = glmnet("log(price) ~ drive_wheels * log(curb_weight) + aspiration + poly(width, 2)", cars)
print(fit.feature_names)

# %% [markdown]
# ## Missing values
#
# By default a row with a null is dropped, with a warning. "impute" keeps it, with the column's mean
# or a level of its own. Means, like spline knots, are learnt again inside each fold.

# %%
formula = (
    "log(price) ~ ns(curb_weight, df=4) + ns(horsepower, df=4) + ns(peak_rpm, df=4)"
    " + ns(stroke, df=4) + make + body_style + drive_wheels + engine_type + fuel_system + doors"
)
by_column = cv_glmnet(formula, cars, alpha=1, na_action="impute")
print(by_column.summary())

# %% [markdown]
# ## Whole terms
#
# The lasso picks single columns: some makes and not others, or part of a spline. With
# `group_terms=True`, a term enters or leaves whole, which tells you what need not be measured.

# %%
by_term = cv_glmnet(formula, cars, alpha=1, na_action="impute", group_terms=True)


def columns_used(cv, name):
    term = pl.col("term").str.replace(r"\[.*", "")
    used = (pl.col("estimate") != 0).sum().alias(name)
    return cv.coef("1se")[1:].group_by(term, maintain_order=True).agg(pl.len(), used)


print(columns_used(by_column, "by column").join(columns_used(by_term, "by term"), ["term", "len"]))
save(by_term.plot("path"), "formulas_path")

# %% [markdown]
# ## Knowledge about terms
#
# Penalty factors and limits go by name, and a term covers all its columns. Here weight is never
# penalized, so it is in the model from the first lambda, and power may only raise the price.

# %%
guided = glmnet(
    "log(price) ~ curb_weight + horsepower + body_style",
    cars.drop_nulls("horsepower"),
    penalty_factor={"curb_weight": 0},
    lower_limits={"horsepower": 0},
)
print(guided.coef(guided.lambda_max, nonzero=True))

# %% [markdown]
# ## New data
#
# Columns are matched by name, and the fit's own levels and knots are used, so one row is enough.

# %%
car = cars[:1].drop("price")
print(by_term.predict(car), by_term.predict(car.with_columns(make=pl.lit("bmw"))))
