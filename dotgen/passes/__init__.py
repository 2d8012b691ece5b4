"""Rewrites of the IR, one to a file."""
