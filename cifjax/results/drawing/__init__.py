"""What the results' pictures share, and those of a model. matplotlib is imported on use."""
