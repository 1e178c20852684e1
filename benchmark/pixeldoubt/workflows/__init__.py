"""Whole jobs, from what a user names to the files that they get. The commands call these."""
