"""Runs a job as Ray actors: starts them, replaces those that fail, and stops them."""
