"""Experience that the user has from before a run: reading it, checking it, and keeping it with the run."""
