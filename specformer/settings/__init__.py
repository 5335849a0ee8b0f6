"""The config schema, and YAML loading."""
