# %% [markdown]
# # Survival
#
# Which patients' breast cancer recurs after surgery? There are 32 correlated predictors and under
# 50 recurrences: far too few for an unpenalized Cox model.

# %%
import numpy as np
from output_folder import save

from glmpy import cv_glmnet, datasets

patients = datasets.load_breast_cancer().drop_nulls()
formula = "Surv(months, recurred) ~ ."
options = {"family": "cox", "alpha": [0, 0.5, 1], "nfolds": 5, "lambda_min_ratio": 0.002}
cv = cv_glmnet(formula, patients, **options)
print(cv.summary())
save(cv.plot(), "survival_curves")

# %% [markdown]
# The signal is weak: even the heaviest penalty, which leaves next to no effects, is within a
# standard error of the best. Concordance says how well patients are ranked, from 0.5 by chance to
# 1. It is somewhat higher on the rows that the model was fitted to.

# %%
ranked = cv_glmnet(formula, patients, type_measure="C", **options)
print(f"Concordance held out: {ranked.choose().cvm:.2f}")
print(f"On the training rows: {ranked.assess(patients)['C'].item():.2f}")

# %% [markdown]
# `predict` gives relative risks, and `survival` the chance of staying free of recurrence. These are
# the patients at the 10th, 50th and 90th percentiles of risk.

# %%
order = np.argsort(cv.predict(patients))
three = patients[order[[int(share * len(order)) for share in (0.1, 0.5, 0.9)]]]
print(cv.survival(three, times=[24, 60]).to_frame())
ax = cv.survival(three).plot(labels=["low risk", "median risk", "high risk"])
ax.set(xlabel="Months since surgery", ylabel="Free of recurrence")
save(ax, "survival_patients")

# %% [markdown]
# `strata()` gives each group its own baseline hazard, for a variable whose effect need not be
# proportional. A curve then follows the baseline of its row's stratum.

# %%
patients = patients.with_columns(spread=patients["positive_nodes"] > 0)
stratified = cv_glmnet(f"{formula} - positive_nodes + strata(spread)", patients, **options)
twins = patients[[0, 0]].with_columns(spread=np.array([False, True]))
ax = stratified.survival(twins).plot(labels=["no positive node", "positive nodes"])
ax.set(xlabel="Months since surgery", ylabel="Free of recurrence")
save(ax, "survival_strata")
