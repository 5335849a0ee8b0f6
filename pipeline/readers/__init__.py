"""Readers of graph files, chosen by `registry`."""
