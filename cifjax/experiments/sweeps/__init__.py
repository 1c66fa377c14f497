"""The one runner of grids of runs, and their folders."""
