"""Saved state: the directory, checkpoints, resuming and resharding."""
