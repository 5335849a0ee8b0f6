"""The search for settings with Optuna, on validation scores alone."""
