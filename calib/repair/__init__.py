"""Finding the layers that cost the most accuracy, and raising their precision."""
