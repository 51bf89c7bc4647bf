"""The route for small calls: NumPy does the work, behind guards that keep our contract."""
