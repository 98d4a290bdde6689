"""The five-state image task of Anand and Precup (arXiv 2611.07327)."""
