"""Write a plug-in loss, see that it is not orthogonal, and have it corrected."""

import orthostat


def plug_in(theta, data, nuisances):
    untreated, treated = nuisances["outcome"].T
    return (treated - untreated - theta) ** 2


loss = orthostat.Loss(plug_in, {"outcome": orthostat.Mean("y", by_arm=True)})
data, formula = orthostat.simulate("F", n=3000), "Y ~ T | X1 + X2 | X3 + X4 + X5 + X6"
for candidate in (loss, orthostat.debias(loss)):
    fit = orthostat.learn(candidate, formula, data, target="linear")
    print(orthostat.check_orthogonality(fit), fit.tidy(), sep="\n", end="\n\n")
