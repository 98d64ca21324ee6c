# %% [markdown]
# # Classification
#
# Can a penguin's sex be told from its measurements? A third of the birds are set aside for a test.
# Any response with two levels will do; the second, here "male", is the event.

# %%
import polars as pl
from output_folder import save

from glmpy import cv_glmnet, datasets

birds = datasets.load_penguins().drop_nulls()
set_aside = pl.int_range(pl.len()) % 3 == 0
train, test = birds.filter(~set_aside), birds.filter(set_aside)

cv = cv_glmnet("sex ~ .", train, family="binomial", keep=True)
print(cv.summary())
save(cv.plot(), "classification_curves")

# %% [markdown]
# Tuning uses the deviance, which rewards good probabilities and is smoother than a count of errors.
# `type_measure="class"` or `"auc"` changes that. `assess` gives every measure on new data: about
# nine birds in ten are classed correctly.

# %%
print(cv.predict(test[:4]).round(3), cv.predict(test[:4], type="class"))
print(cv.assess(test))
print(cv.confusion(test))
save(cv.roc(test).plot(), "classification_roc")

# %% [markdown]
# With `keep=True`, each training row has a prediction from the fit that held it out. That checks
# the calibration without spending the test set: the share of males should follow the probability.

# %%
print(cv.calibration(bins=4))

# %% [markdown]
# ## Three classes
#
# The multinomial family has coefficients for each class. "grouped" makes a feature enter for all
# classes or for none. Chinstraps have long bills, Adelies short ones, and Gentoos shallow ones.

# %%
species = cv_glmnet(
    "species ~ bill_length_mm + bill_depth_mm + flipper_length_mm",
    train,
    family="multinomial",
    type_multinomial="grouped",
    alpha=[0.5, 1],
)
print(species.coef("1se", standardized=True).pivot("response", index="term"))
print(species.confusion(test, "1se").pivot("predicted", index="actual"))
save(species.plot("coef"), "classification_species")
