"""A site's rules and zones, which turn people's scores into events."""
