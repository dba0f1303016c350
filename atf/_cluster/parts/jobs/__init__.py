"""Submitting, watching and cleaning up jobs and their steps."""
