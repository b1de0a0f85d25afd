"""Files to and from Arrow batches."""
