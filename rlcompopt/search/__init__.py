"""Finding pass sequences, choosing a coreset of them, and scoring it on programs."""
