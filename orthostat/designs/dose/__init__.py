"""A continuous treatment that is as good as random given the covariates."""
