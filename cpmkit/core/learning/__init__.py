"""The parts of `Learner` that have a job of their own."""
