"""Difference-in-differences: homicide in the states whose castle-doctrine laws first covered all of 2007."""

import causaldata

import orthostat

states = causaldata.castle.load_pandas().data
adoption = states.year.where(states.post > 0).groupby(states.sid).transform("min")
panel = states[adoption.isna() | (adoption == 2007)].assign(law=lambda rows: 1 * (rows.post > 0))
print(orthostat.did("l_homicide ~ law", panel, unit="sid", time="year").summary())
