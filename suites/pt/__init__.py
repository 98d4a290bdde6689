"""The small environments of the Permanent/Transient papers (Anand and Precup, 2023)."""
