"""Fits that see each row once: summaries of chunks, and checkpoints of those."""
