"""The work items of a job file, and their status."""
