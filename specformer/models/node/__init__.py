"""Node-level models."""
