"""Labels, features and splits."""
