"""A treatment with arms that is as good as random given the covariates."""
