"""Exploration strategies, one to a file. `strategy.py` has the interface."""
