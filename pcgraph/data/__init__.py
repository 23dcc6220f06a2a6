"""Data sets on disk or in memory, and how they are cut into batches."""
