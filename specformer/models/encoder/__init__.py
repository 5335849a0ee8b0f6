"""The eigenvalue encoder that all models share."""
