"""Sets of programs: building them, storing them, and choosing from them."""
