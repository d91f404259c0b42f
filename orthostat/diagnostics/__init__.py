"""Evidence on whether a fit is limited by sample size, by its nuisance models or by overlap."""
