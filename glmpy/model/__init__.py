"""Plain records of a fitted model. They hold no data and no solver."""
