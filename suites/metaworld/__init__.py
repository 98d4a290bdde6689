"""Meta-World's manipulation tasks, in FAME's and Continual World's sequences."""
