"""Text and figures that describe a spectrum."""
