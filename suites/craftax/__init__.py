"""Craftax-Classic (Matthews et al., arXiv 2402.16801): one endless task, in many worlds at once."""
