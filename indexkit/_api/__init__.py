"""The public functions: names, defaults and docstrings."""
