"""Spaces, networks, distributions, models, and the policies that hold them."""
