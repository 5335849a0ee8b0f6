"""Named data sets: their files, downloads and readers."""
