"""The solver's inputs and results."""
