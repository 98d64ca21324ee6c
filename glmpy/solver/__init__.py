"""From a design to coefficients: standardization, null fits and paths, by the cheapest route."""
