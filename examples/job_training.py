"""Poor overlap: the National Supported Work experiment, and its trainees set against survey respondents."""

import causaldata
import pandas as pd

import orthostat

formula = "re78 ~ treat | age + educ + black + hisp + marr + nodegree + re74 + re75"
experiment = causaldata.nsw_mixtape.load_pandas().data
print("The experiment:", orthostat.cate(formula, experiment, repeats=3).ate(), sep="\n")

# Most respondents resemble no trainee, so only the effect on the trainees can be estimated.
observational = pd.concat([experiment.query("treat == 1"), causaldata.cps_mixtape.load_pandas().data])
fit = orthostat.cate(formula, observational)
print(fit.summary(), fit.sensitivity(benchmark="re75"), sep="\n\n")
fit.report("job_training.html")
