"""Scoring a policy, always beside the alternatives to it."""
