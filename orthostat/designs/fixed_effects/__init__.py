"""Effects identified within the levels of some factors.

- `reading`: the rows, less singletons, with their fixed effects and their default clusters.
- `panel`: which absorbed factor is the unit, and which is time.
- `assignment`: the column that groups the units where their treatment was assigned.
- `identifiers`: the refusal of a panel's identifier as a modifier.
- `terms`: curves and products of the covariates, and the choice among them.
- `trends`: slopes by period, for covariates whose bearing on the outcome changes over time.
- `adjustment`: a variable's dependence on the covariates, learned beside the fixed effects.
- `regression`: the fixed-effects regression behind every average, projection and fitted function.
- `leverage`: residuals with what the fit took out of them given back.
- `weights`: the weights that this regression gives the treated rows.
- `checks`: the diagnostics that instruments and `regress` share with it.
"""
