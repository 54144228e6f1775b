"""Training event boundaries: first without labels, then with them."""
