"""Cameras and streams: capture that never blocks the chain, and never gives up."""
