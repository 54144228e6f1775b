"""Temporal action detection: when each action starts and ends in an untrimmed video."""
