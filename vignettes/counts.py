# %% [markdown]
# # Counts with exposure
#
# Do people see a doctor less when they pay more of the bill? The RAND experiment assigned insurance
# plans at random, and followed people for different numbers of years. The offset, a term whose
# coefficient is fixed at 1, turns a model of counts into a model of visits per year.

# %%
import polars as pl
from output_folder import save

from glmpy import cv_glmnet, datasets, families

people = datasets.load_doctor_visits().drop_nulls()
formula = "visits ~ . + offset(log(years))"
cv = cv_glmnet(formula, people, family="poisson")
print(cv.summary())
save(cv.plot("coef"), "counts_coef")

# %% [markdown]
# A prediction takes its offset from the new data, so setting `years` to 1 gives a yearly rate. The
# rate falls as the patient's share rises. The penalty shrinks this effect like any other; to
# estimate it, leave it unpenalized.

# %%
free = cv_glmnet(formula, people, family="poisson", penalty_factor={"coinsurance": 0})
for share in (0, 25, 50, 95):
    plan = people.with_columns(years=1, coinsurance=share, deductible=0)
    shrunk, unshrunk = cv.predict(plan).mean(), free.predict(plan).mean()
    print(f"Paying {share:2}%: {shrunk:.2f} visits a year; {unshrunk:.2f} if unpenalized")

# %% [markdown]
# ## Overdispersion
#
# Under a Poisson model, squared residuals average the mean. Here they are many times that, so a
# few frequent visitors weigh heavily on the fit. A negative binomial gives them less weight. The
# two families' deviances are on different scales, so compare them by a measure that they share.

# %%
mean = cv.predict(people)
dispersion = ((people["visits"].to_numpy() - mean) ** 2 / mean).mean()
print(f"Dispersion: {dispersion:.1f}")

rows = []
for family in (families.Poisson(), families.NegativeBinomial(theta=1)):
    best = cv_glmnet(formula, people, family=family, alpha=0.5, type_measure="mae").choose()
    rows.append({"family": family.label, "mae": best.cvm, "se": best.cvsd})
print(pl.DataFrame(rows))

# %% [markdown]
# They predict equally well, to within a standard error: overdispersion does not bias the mean.
