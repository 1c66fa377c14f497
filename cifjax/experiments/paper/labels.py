"""What tables and pictures call each method."""

LABELS = {
    "ml": "ML",
    "cd": "CD-1",
    "cd-cif": "CD-CIF",
    "auto": "auto",
    "cif": "CIF mask, exact",
    "wald": "Wald",
    "ridge": "ridge",
    "cd-random": "CD-1, random mask",
    "early-stopping": "early stopping",
    "independent": "independent",
    "uniform": "uniform",
    "floor": "best pairwise",
}
