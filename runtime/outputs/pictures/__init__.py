"""Outputs that draw on frames: annotated video and evidence clips."""
