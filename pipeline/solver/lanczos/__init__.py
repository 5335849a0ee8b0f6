"""The solution of one slice."""
