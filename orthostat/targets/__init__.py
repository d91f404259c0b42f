"""Classes of functions. Pass one as `target=` to fit the effect, or as `learner=` to fit a nuisance."""

from orthostat.targets.aggregates import Aggregate, Skeleton
from orthostat.targets.auto import Auto, Sieve
from orthostat.targets.base import Predictor, Target
from orthostat.targets.boost import Boost
from orthostat.targets.kernel import Kernel
from orthostat.targets.lasso import Lasso
from orthostat.targets.linear import Constant, Linear
from orthostat.targets.neural import Neural
from orthostat.targets.sparse import Sparse

__all__ = [
    "Aggregate", "Auto", "Boost", "Constant", "Kernel", "Lasso", "Linear", "Neural", "Predictor", "Sieve", "Skeleton",
    "Sparse", "Target",
]  # fmt: skip
