"""Prologs and Epilogs, and recorders of what they see."""
