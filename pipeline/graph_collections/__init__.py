"""Labelled collections of small graphs."""
