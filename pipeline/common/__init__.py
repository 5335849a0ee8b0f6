"""Errors, storage and resource limits. There is no graph logic here."""
