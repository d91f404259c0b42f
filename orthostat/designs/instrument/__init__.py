"""Effects identified by an instrument.

- `reading`, `screening`: the instruments as columns, less the redundant, with curves where the first stage bends.
- `controls`: what is held fixed by least squares.
- `leave_out`: one instrument from many, learned without a row's own treatment.
- `losses`, `linear`, `within`: the losses for a binary instrument and treatment, for the rest, and with `absorb`.
- `equations`, `ratios`: every estimate, and intervals that hold at any strength.
- `stages`: the first stage, the reduced form, and the tests that rest on them.
- `weak_groups`: where among the modifiers the instrument is weak.
- `result`, `sections`: the methods, and what the summary and the report say.
"""
