"""Carry the job-training experiment's effect to a younger group of applicants."""

import causaldata

import orthostat

trial = causaldata.nsw_mixtape.load_pandas().data
fit = orthostat.cate("re78 ~ treat | age + educ + nodegree + re75", trial)
applicants = trial.sample(2000, replace=True, weights=1 / trial.age.astype(float) ** 2, random_state=0)
print(fit.ate(), fit.ate(population=applicants), sep="\n")
