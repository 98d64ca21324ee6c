"""Reading a fitted model by its terms, and checking it against outcomes. No solver is needed."""
