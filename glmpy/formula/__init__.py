"""The formula language: parsing, binding names, and computing expressions on a table."""
