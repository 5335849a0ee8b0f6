"""The Zarr store of a spectrum: staging, finalising and reading. docs/store-format.md describes the format."""
