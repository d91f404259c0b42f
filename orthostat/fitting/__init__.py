"""From a dataset and a loss to a fitted target: nuisances, cross-fitting and the pipeline."""
