"""A job from start to end: planning it, running it in one process or on Ray, and recording how it went."""
