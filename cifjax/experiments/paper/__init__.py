"""The studies of Zhao et al. 2014, §5.2, as sweeps, and the verdict on each claim."""
