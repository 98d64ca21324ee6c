"""The file format. See docs/saving.md."""
