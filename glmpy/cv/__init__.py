"""Cross-validation: folds, tuning, selection, and what is built on them."""
