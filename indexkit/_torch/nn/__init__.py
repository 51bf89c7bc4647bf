"""The code behind `indexkit.nn`."""
