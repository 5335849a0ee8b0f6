"""Scheduling of a job's items, and resource estimates."""
