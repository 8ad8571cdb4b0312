"""Checkpoints: what a learner's state is, how it lies on disk, and writing it without holding up training."""
