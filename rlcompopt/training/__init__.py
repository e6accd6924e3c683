"""Learning a policy from labels."""
