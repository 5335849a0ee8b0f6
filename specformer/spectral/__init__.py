"""The eigenvectors as a differentiable operator."""
