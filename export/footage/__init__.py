"""Each network's calibration samples, from the user's footage or from generated scenes."""
