"""Staggered adoption: did castle-doctrine laws raise homicide? Cheng and Hoekstra (2013), with all five cohorts."""

import causaldata

import orthostat

states = causaldata.castle.load_pandas().data
fit = orthostat.did("l_homicide ~ post", states, unit="sid", time="year", weights="popwt")
print(fit.summary())
print(fit.trend_bounds(relative=[0, 0.5, 1]))

# The paper's own regression gives about 8%. The report shows it beside the estimate, with the event study.
fit.report("castle.html", labels={"l_homicide": "Log homicides per 100,000", "post": "Castle-doctrine law"})
