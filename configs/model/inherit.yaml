# The encoder and sizes of the checkpoint that init names.
name: inherit
