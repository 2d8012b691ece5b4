"""Tests that need a real GPU, and skip with a reason where there is none."""
