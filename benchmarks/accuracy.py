"""Error and pointwise coverage of the default, beside grf and EconML on the same draws."""

from functools import partial

import designs
import harness
import numpy as np
import pandas as pd
import peers

import orthostat


def measure(design, seed, econml):
    study = design(seed)
    truth, forest = study.test.tau.to_numpy(), peers.grf(study)
    table = orthostat.cate(study.formula, study.train, n_jobs=1).predict_interval(study.test)
    effects = {"orthostat": table["estimate"], "grf": forest["effect"]}
    effects |= {name: peers.econml(name, study) for name in ("CausalForestDML", "LinearDML") if econml}
    return {name: np.mean((effect - truth) ** 2) for name, effect in effects.items()} | {
        "coverage": np.mean((table["conf_low"] <= truth) & (truth <= table["conf_high"])),
        "grf coverage": np.mean(np.abs(forest["effect"] - truth) <= 1.96 * forest["std_error"]),
        "width": np.mean(table["conf_high"] - table["conf_low"]),
        "grf width": np.mean(2 * 1.96 * forest["std_error"]),
    }


if __name__ == "__main__":
    chosen = harness.options(__doc__, draws=4, ihdp="an IHDP file, to run as well", econml="'no' to leave EconML out")
    cases = designs.DESIGNS | ({"ihdp": partial(designs.ihdp, chosen.ihdp)} if chosen.ihdp else {})
    means = harness.by_case(harness.run(partial(measure, econml=chosen.econml != "no"), cases, chosen))
    errors = means.drop(columns=["coverage", "grf coverage", "width", "grf width"])
    ratios = errors.div(errors["grf"], axis=0).assign(grf=errors["grf"], width=means["width"] / means["grf width"])
    groups = {
        name: [case for case in means.index if case.split("-")[0] == name] for name in means.index.str.split("-").str[0]
    }
    groups |= {"paper": designs.PAPER, "other": designs.OTHER, "all": designs.DESIGNS}
    groups = {name: means.index.intersection(list(members)) for name, members in groups.items()}
    rows = {
        name: pd.concat(
            [harness.geometric_mean(ratios.loc[members]), means.loc[members, ["coverage", "grf coverage"]].mean()]
        )
        for name, members in groups.items()
        if len(members)
    }
    harness.show("grf's mean squared error; the others' and our interval width relative to grf's", pd.DataFrame(rows).T)
    print(
        f"\nWorst single case: error {ratios['orthostat'].max():.2f} of grf's, coverage {means['coverage'].min():.2f}"
    )
