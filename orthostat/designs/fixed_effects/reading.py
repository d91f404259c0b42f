"""How a panel's errors are clustered when the user does not say."""

from dataclasses import replace

import pandas as pd

from orthostat.data.roles import Roles

FEWEST_DEFAULT_CLUSTERS = 20


def clustered_by_default(roles: Roles, frame: pd.DataFrame) -> Roles:
    """By the absorbed factor with the most levels, if it has enough."""
    if roles.cluster or not roles.absorb:
        return roles
    counts = frame.loc[roles.usable(frame)[0], list(roles.absorb)].nunique()
    return replace(roles, cluster=(counts.idxmax(),)) if counts.max() >= FEWEST_DEFAULT_CLUSTERS else roles
