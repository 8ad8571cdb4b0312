"""The learner: replay, updates, pacing, and the service that workers stream to."""
