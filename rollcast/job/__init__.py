"""A job from start to end: planning it, supervising its processes, and its run folder."""
