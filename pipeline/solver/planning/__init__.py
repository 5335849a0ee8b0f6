"""The choice of slices, and of the method for each."""
