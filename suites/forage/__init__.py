"""A foraging world whose rewards swap: a stand-in for JellyBeanWorld (arXiv 2002.06306)."""
