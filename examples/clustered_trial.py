"""Thornton's trial in Malawian villages: does a small payment bring people to collect an HIV test result?"""

import causaldata

import orthostat

data = causaldata.thornton_hiv.load_pandas().data.dropna(subset=["got", "any", "villnum"])
fit = orthostat.cate("got ~ any | age + distvct + hiv2004", data, cluster="villnum", missing="keep")
print(fit.summary(), fit.gate("distvct", quantiles=3), fit.heterogeneity(), sep="\n\n")
fit.report("clustered_trial.html")
