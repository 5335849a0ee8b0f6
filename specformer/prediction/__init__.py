"""Loading a completed run, and predicting with it."""
