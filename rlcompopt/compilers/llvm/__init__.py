"""LLVM 22 through its C API. `state` and what it imports run in workers; the rest in the caller."""
