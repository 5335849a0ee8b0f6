"""The task-independent training loop, objectives and memory placement."""
