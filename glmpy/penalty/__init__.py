"""What the penalty weighs, and how it acts on a group of coefficients."""
