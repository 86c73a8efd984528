"""PAM, FasterPAM, CLARA and CLARANS."""
