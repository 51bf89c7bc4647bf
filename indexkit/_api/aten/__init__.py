"""The code behind `indexkit.aten`."""
