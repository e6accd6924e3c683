"""The command line: the only place for argument parsing and Hydra. Commands import what they need."""
