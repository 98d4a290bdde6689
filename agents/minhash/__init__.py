"""The non-parametric transient memory of Anand and Precup (arXiv 2611.07327), for any agent.

An observation is a set of facts. A tokeniser numbers them, MinHash turns the set into a key, and
the memory keeps action values under that key.
"""

from .hashing import MinHash
from .memory import Memory
from .tokenisers import Craftax, Grid, Image, Levels, Tokeniser, tokeniser_for

__all__ = ["Craftax", "Grid", "Image", "Levels", "Memory", "MinHash", "Tokeniser", "tokeniser_for"]
