"""From a config to a completed run."""
