"""Arithmetic that both engines compile."""
