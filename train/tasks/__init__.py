"""What each kind of network learns from, and its loss."""
