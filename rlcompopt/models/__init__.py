"""Policies: batching, encoders, heads and checkpoints. The default policy (heads.py) runs without torch."""
