"""Rewrites of YOWO and YOWOv2."""
