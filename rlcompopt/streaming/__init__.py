"""Rollouts from generators to a learner, and weights back, over ZMQ. No algorithm, and no torch."""
