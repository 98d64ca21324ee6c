# %% [markdown]
# # Data larger than memory
#
# Give `cv_glmnet` a LazyFrame, and it streams the rows in blocks if they would not fit within
# `memory_limit`. To have a file to stream, draw 200,000 rows from the RAND health data. Each keeps
# the number of the person it came from.

# %%
import tempfile
from pathlib import Path

import polars as pl
from output_folder import save

from glmpy import cv_glmnet, datasets, load

people = datasets.load_doctor_visits().drop_nulls().with_row_index("person")
folder = tempfile.TemporaryDirectory()
file = Path(folder.name, "visits.parquet")
people.sample(200_000, with_replacement=True, seed=0).write_parquet(file, row_group_size=10_000)

# %% [markdown]
# The limit is set to 16 MB here to force streaming; by default it is half the machine's memory.
# `groups` keeps a person's copies in one fold, or they would be predicted from each other.
#
# A Gaussian model needs only sums of squares and products, so a few passes serve every fold, alpha
# and lambda. Other families read the data more often. The summary counts the passes.

# %%
formula = "log1p(visits / years) ~ ."
streamed = cv_glmnet(formula, pl.scan_parquet(file), groups="person", memory_limit=16_000_000)
print(streamed.summary())
passes = streamed.passes  # so far; saving will read the file again
save(streamed.plot(), "large_data_curves")

# %% [markdown]
# Streaming is not an approximation: with all rows in memory, the same alpha and lambda give the
# same coefficients, to the solver's tolerance.

# %%
whole = cv_glmnet(formula, pl.read_parquet(file), groups="person", alpha=streamed.alpha)
gap = whole.coef(streamed.lambda_min)["estimate"] - streamed.coef()["estimate"]
print(f"Largest difference in a coefficient: {gap.abs().max():.1g}")

# %% [markdown]
# A saved model holds no rows, so its size does not grow with theirs. It predicts in blocks too.

# %%
saved = Path(folder.name, "visits.glmpy")
streamed.save(saved)
predictions = load(saved).predict(pl.scan_parquet(file))
print(f"A file of {saved.stat().st_size / 1000:.0f} kB made {len(predictions):,} predictions")
folder.cleanup()
