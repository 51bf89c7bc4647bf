"""All that works with torch beyond its memory. Importing `tracking` does not import torch."""
