"""Index syntax and shapes. Pure Python; knows nothing of memory."""
