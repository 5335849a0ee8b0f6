"""One training epoch and one evaluation, for each kind of task."""
