"""The four tables of a trial's paper, for Thornton's payments to collect an HIV test result, drawn within villages."""

import causaldata

import orthostat

data = causaldata.thornton_hiv.load_pandas().data.dropna(subset=["any", "villnum"])
fit = orthostat.cate("got ~ any | age + distvct + hiv2004", data, strata="villnum", missing="keep")
tables = {"Balance": fit.balance(), "Main": fit.ate(), "Attrition": fit.attrition(), "Subgroups": fit.gate("age")}
for title, table in tables.items():
    print(title, table.round(3).to_string(), sep="\n", end="\n\n")
