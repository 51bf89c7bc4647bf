"""Segment reductions on a GPU. Their walks serve ordered writes too."""
