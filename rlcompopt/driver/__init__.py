"""What an engineer calls."""
