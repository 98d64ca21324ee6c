"""glmpy beside R glmnet, adelie and scikit-learn. Run `python -m benchmarks --help`."""
