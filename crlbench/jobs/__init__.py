"""Where and how runs are made."""
