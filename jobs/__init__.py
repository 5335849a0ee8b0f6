"""Run the spectra and trainings of a job file on this machine, a Dask cluster or a batch queue."""
