"""Differential testing: build a program with clang -Oz and our way, run both, and compare."""
