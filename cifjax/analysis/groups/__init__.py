"""The parts of `compare`: the groups, their likelihood ratio, and tests for dependent rows."""
