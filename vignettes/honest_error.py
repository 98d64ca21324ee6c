# %% [markdown]
# # Honest error and stable choices
#
# Tuning scores hundreds of candidates and keeps the best, so its score includes luck. To see how
# much, shuffle the outcome so that nothing can predict it: the true AUC is then 0.5.

# %%
import numpy as np
from output_folder import save

from glmpy import cv_glmnet, datasets, nested_cv_glmnet

patients = datasets.load_breast_cancer().drop_nulls().drop("months")
options = {"family": "binomial", "type_measure": "auc", "alpha": [0, 0.5, 1], "nfolds": 5}
plain, honest = [], []
for seed in range(8):
    outcome = np.random.default_rng(seed).permutation(patients["recurred"].to_numpy())
    noise = patients.with_columns(recurred=outcome)
    nested = nested_cv_glmnet("recurred ~ .", noise, nlambda=20, lambda_min_ratio=0.01, **options)
    plain.append(nested.tuned.choose().cvm)
    honest.append(nested.cvm)
print(f"Mean AUC on noise: {np.mean(plain):.2f} as tuned, {np.mean(honest):.2f} nested")

# %% [markdown]
# The tuned score shows skill where there is none. Nested cross-validation repeats the whole tuning
# inside each outer fold and scores it on rows that it never saw, so it stays near 0.5.
#
# With a strong signal the gap is small. `nested.tuned` is the model to use, and `nested.cvm` the
# error to report for it.

# %%
cars = datasets.load_automobiles().drop_nulls()
nested = nested_cv_glmnet("log(price) ~ .", cars)
print(nested.summary())
save(nested.plot(), "honest_error_nested")

# %% [markdown]
# ## Would other data select the same terms?
#
# Among correlated features the lasso picks a few, somewhat by chance. `stability` refits on random
# halves of the rows and counts. Weight and make are chosen almost always. Engine size and stroke
# are each chosen about half the time, so it means little that only one is in the model. These are
# frequencies and not p-values: ordinary p-values do not hold after selection.

# %%
lasso = cv_glmnet("log(price) ~ .", cars, alpha=1)
for term, frequency, selected in lasso.stability().iter_rows():
    print(f"{term:18} {frequency:4.0%} {'selected' if selected else ''}")
save(lasso.plot("stability"), "honest_error_stability")
