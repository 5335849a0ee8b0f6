"""Parsing of delimited text, Parquet and array files."""
