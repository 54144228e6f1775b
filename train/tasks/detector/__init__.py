"""Training YOWO and YOWOv2."""
