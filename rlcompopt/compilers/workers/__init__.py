"""Processes that hold a compiler, so that its crashes, hangs and leaks stay out of the caller."""
