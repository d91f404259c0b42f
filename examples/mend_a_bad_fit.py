"""Read the diagnostics of a fit whose outcome model is too simple, and mend it."""

import orthostat

data = orthostat.simulate("E", n=3000, d=6, sigma=1, seed=0)
formula = "Y ~ T | X1 + X2 + X3 + X4 | X5 + X6"
for learner in ("linear", "auto"):
    fit = orthostat.cate(formula, data, learner=learner)
    print(f"\nlearner={learner!r}: the true mean squared error is {((fit.predict() - data.tau) ** 2).mean():.3f}")
    for check, row in fit.diagnostics().iterrows():
        print(f"  {row.status:8}{check}: {row.message}")
