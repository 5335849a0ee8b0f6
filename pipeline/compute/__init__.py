"""From a request to a finished store, locally or on Dask."""
