"""Training a temporal action detector on RGB, with a teacher that sees motion."""
