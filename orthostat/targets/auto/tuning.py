"""The default class's tuning numbers, in the order in which a fit meets them.

None is derived: each trades accuracy against time, or states a prior. Numbers that only guard against rounding
stay beside the arithmetic that they guard. Two units recur:

    z^2    a squared z statistic, about 1 for each function that fits only noise
    nats   a natural log of odds or of a likelihood ratio

"Baseline" is the first output of a risk, and "contrast" any later one, such as an arm's difference from the
baseline. Contrasts are usually smaller and simpler, so they get less room.
"""

# The pilot sample

# Rows. The search costs most, and its choices change little beyond this many.
FEWEST_PILOT_ROWS = 10_000
MOST_PILOT_ROWS = 40_000
# Rows of data for each pilot row, between those limits, so that the search stays a small part of a large fit.
ROWS_PER_PILOT_ROW = 25
# Functions carried from the pilot to all rows, where the cost grows with their square.
LARGE_SAMPLE_FUNCTIONS = 120
# z^2 plus chance of inclusion. A piece above this is carried whatever the room. Lines start here, so all are.
SURE_PROMISE = 1.0

# Lines and curves

# Lines in the baseline. It bounds the Gram matrix where there are very many variables.
MOST_LINES = 400
# The contrasts together get this many times fewer lines.
CONTRAST_LINE_DIVISOR = 4
# So many indicators or more are taken for a factor's levels, whose effects may all be too faint to see one by one.
# Their prior variance is this share of another line's.
MANY_INDICATORS = 12
LEVEL_VARIANCE = 0.2
# Variables that get broad curves in the first fit, for the same reason.
MOST_CURVED = 40
# Functions in a broad curve: enough for a bend, an S and a W.
BROAD_CURVES = 3
# z^2. A curve below this was shrunk to nothing, and is dropped to save time...
LIVE_CURVE_STRENGTH = 0.1
# ...unless its variable is among this many strongest.
PROTECTED_CURVES = 8
# z^2 at which a variable earns half of its extra prior odds for curves and pairs: two standard errors.
HEREDITY_STRENGTH = 4
# Odds, beside at most 1 extra, of a variable with no sign of mattering. It may still act through a curve or a pair.
HEREDITY_FLOOR = 0.15
# z^2. The most that a variable's part in the baseline counts towards its part in a contrast.
INHERITED_STRENGTH = 4
# Variables, and their least z^2, whose broad curves are tested in a contrast.
CONTRAST_CURVED = 6
CONTRAST_CURVE_POOL_STRENGTH = 1
# z^2 of that test, over `BROAD_CURVES` functions. The first admits the curve. The excess over the second, which
# noise seldom reaches, counts as nonlinearity.
CONTRAST_CURVE_SCORE = 4
CONTRAST_CURVE_NOISE = 8
# Variables, and their least z^2, that get finer curves. Detail can be seen only in a clear signal.
BASELINE_DETAILED = 5
CONTRAST_DETAILED = 2
DETAIL_STRENGTH = 8
# A curve has n to this power functions in all, the rate for one derivative, and at least this many fine ones.
DETAIL_EXPONENT = 0.33
FEWEST_DETAILS = 3

# Pairs

# Variables whose pairs are screened. The screen costs their square.
PAIR_POOL = 64
# Weights on the z^2 of (line, first curve) by (line, first curve). Simpler products are likelier.
PAIR_SCORE_WEIGHTS = ((0.9, 0.6), (0.6, 0.4))
# Nats. A pair's evidence, net of the number screened, must be above this.
PAIR_EVIDENCE = 0.5
# Pairs that are fitted, to bound the Gram matrix.
BASELINE_PAIRS = 16
CONTRAST_PAIRS = 8
# Curves beyond the line in a product, summed over its two factors, which gives at most six functions.
PAIR_DEGREE = 2
# The ratio of prior variances from one degree to the next: products are mostly smooth.
PAIR_DECAY = 0.2
# Pairs' worth of prior odds, shared among all that were screened.
EXPECTED_PAIRS = 3
# z^2 that noise gives the best pair, beyond twice the log of their number. The excess counts as nonlinearity.
PAIR_NOISE = 4

# Links: curves of a linear index

# Outputs whose own index is tried: the baseline and one contrast.
LINK_SOURCES = 2
# z^2 for a line to be in the index. Weaker ones add more noise than signal.
INDEX_STRENGTH = 0.5
# z^2 that two lines must reach. With fewer, the link would repeat one variable's curve.
CLEAR_LINE_STRENGTH = 4
# Functions in a link: twice a broad curve's, since the index pools several variables' signal.
LINK_CURVES = 6

# The guide: a fit to a problem's hint, which the solution may resemble

# z^2, in all, below which the guide is taken for noise.
GUIDE_STRENGTH = 8
# The share of that total at which a variable earns half of its extra prior odds.
GUIDE_SHARE = 0.03
# Odds, beside at most 1 extra, of a variable that the guide ignores. It is high because a hint may mislead.
GUIDE_FLOOR = 0.5
# Pieces, and their least z^2, that make up the guide's index. The rest would cost time and add little.
GUIDE_PIECES = 40
GUIDE_PIECE_STRENGTH = 0.2
# Functions in the curve of the guide: as in a broad curve.
GUIDE_CURVES = 3

# The kernel

# z^2 beyond lines, below which a quick fit tries no kernel or rules.
QUICK_NONLINEARITY = 12
# Variables. With more, distances say little.
KERNEL_VARIABLES = 8
# z^2 added to each variable's, since one with no additive effect may still interact.
KERNEL_STRENGTH_FLOOR = 1
# A variable with less than this share of the strongest's z^2 would only blur the distances.
KERNEL_RELATIVE_STRENGTH = 1e-3
# Eigenfunctions for each unit of z beyond lines, and their limits: more signal supports more detail.
EIGENFUNCTIONS_PER_Z = 3
FEWEST_EIGENFUNCTIONS = 16
MOST_EIGENFUNCTIONS = 80
# Landmarks beyond the number of eigenfunctions, so that the last ones are still accurate.
SPARE_LANDMARKS = 24

# Rules: where to search

# z^2, over all variables, below which an output has too little signal to place an edge.
RULE_OUTPUT_STRENGTH = 8
# Variables searched, and their least z^2. A threshold nearly always shows in an additive fit too.
RULE_POOL = 8
RULE_POOL_STRENGTH = 1
# The strongest of them whose pairs are scanned. The scan costs their square.
RULE_PAIR_POOL = 5
# Lines among this many strongest pieces, with this z^2, join the search, so that steps do not imitate a slope.
RIVAL_PIECES = 24
RIVAL_STRENGTH = 4
# Rules grown for each output. Each costs several passes over the rows.
THOROUGH_RULES = 8
QUICK_BASELINE_RULES = 4
QUICK_CONTRAST_RULES = 2
# Passes that place every edge again, given the rules found after it.
THOROUGH_POLISHES = 2
QUICK_POLISHES = 1
# Bins of rank in the first scan for a step. Refinement then finds the exact place.
COARSE_BINS = 16
# The first rules, whose edges are split further as a tree's top nodes would be, and the most such branches.
BRANCHING_RULES = 3
MOST_BRANCHES = 8
# The latest rules, which may gain a third edge.
EXTENDED_RULES = 2
# Candidates kept from each scan, to be scored exactly.
CANDIDATES_PER_SCAN = 3

# Rules: the prior and the evidence

# Rows on each side of an edge, so that a rule cannot single out an outlier.
FEWEST_EDGE_ROWS = 10
# The prior chance that an edge is a step and not a ramp.
STEP_SHARE = 0.6
# Evenly spaced ranks at which a ramp may start or end: every 5%.
RAMP_KNOTS = 21
# Prior mass on the edges that other rules already have in the same variable, as a tree reuses its splits.
REPEATED_EDGE_PRIOR = 0.25
# Nats charged for finding an edge, until refinement measures it: a new step, and one taken from another rule.
NEW_EDGE_COST = 4.0
BRANCH_COST = 1.5
# Nats. The limits on a measured cost: no search is free, and odds must not underflow.
LEAST_EDGE_COST = 0.5
MOST_EDGE_COST = 50
# Nats of each rule's cost that are waived, since `RULE_SHARE_PRIOR` charges for its presence as well.
WAIVED_COST = 1
# A coefficient's prior variance is its own z^2 plus this, in sampling variances, so a weak signal is not favoured.
SLAB_FLOOR = 4
# Nats charged for taking that prior variance from the data.
SLAB_COST = 1
# The search's noise level follows the residuals down, at this multiple, because their fit is optimistic.
SEARCH_NOISE_MARGIN = 1.05
# Nats by which a rule may fall short of paying for itself and stay. The final shrinkage judges it again.
RULE_ALLOWANCE = 2
# Nats that refinement may be hoped to add to a coarse candidate.
REFINEMENT_GAIN = 2
# Runners-up, and their least evidence in nats, that let the average hedge against what the search passed over.
RUNNERS_UP = 2
RUNNER_UP_EVIDENCE = -5

# The noise level

# Rows lost for each degree of freedom fitted. It is above 1 because the penalties were chosen from the data too.
DEGREE_OF_FREEDOM_COST = 1.25
# The least share of rows, and of clusters, left after that correction, so that a rich fit's noise stays finite.
LEAST_RESIDUAL_ROWS = 0.2
LEAST_RESIDUAL_CLUSTERS = 0.5
# The least share of the noise that is each row's own, so that contrasts within a cluster are never exact.
LEAST_OWN_NOISE = 0.02
# Clusters beyond this many are pooled, which keeps their sums small and the covariance unbiased.
CLUSTER_POOLS = 4096

# The prior on coefficients

# A piece's prior variance, in sampling variances of its leading coefficient, lies on a geometric grid. It runs
# from barely visible to so large that nothing is shrunk.
SMALLEST_SCALE = 3
SCALE_RATIO = 4.0
SCALE_COUNT = 14
# A kind's typical scale has prior mass scale^-this: small effects are commoner than large ones.
SCALE_DECAY = 0.4
# A piece lies s grid steps from its kind's scale with mass (1 + s)^-this. The heavy tail lets one piece stand out.
SPREAD_DECAY = 3.3
# The shares of a kind's pieces that may be present, from none to nearly all.
SHARES = (0, 0.02, 0.1, 0.3, 0.6, 0.95)
# Each share has prior mass share^power + floor, plus an extra mass at zero: (power, floor, extra).
# Terms were named because they might matter, so lines lean dense.
LINE_SHARE_PRIOR = (1.6, 0.005, 0)
# Rules have already paid for their search.
RULE_SHARE_PRIOR = (0.3, 0, 0.5)
# Any other kind is most likely absent.
OTHER_SHARE_PRIOR = (0.3, 0, 12)

# Finding the posterior

# A new piece starts at the smallest scale times its odds, but at no less than this share, so that it is heard.
LEAST_STARTING_ODDS = 0.1
# The share of its old value that a falling variance keeps in a sweep. Pieces that explain the same thing would
# otherwise all leave at once.
DAMPING = 0.3
# Sweeps of expectation propagation: for a final posterior, and within a round from a cold or a warm start.
FINAL_SWEEPS = 7
COLD_SWEEPS = 3
WARM_SWEEPS = 2
# Rounds between the coefficients and the noise level. Only a nearly exact fit needs many.
MOST_ROUNDS = 25
# They end once the noise level keeps this share of its last value...
STEADY_NOISE = 0.95
# ...and the Newton step is too small to matter: under this z^2 in all, or this z^2 for each row.
STEADY_STEP = 2
STEADY_STEP_PER_ROW = 0.002

# Averaging the classes

LINES = ("line", "guide")
SERIES = (*LINES, "curve", "detail", "pair", "link")
# Each class's name, its kinds of piece, and its prior weight. Simple classes and pure rules lead the mixed ones.
CLASSES = (
    ("constant", (), 0.15),
    ("linear", LINES, 0.2),
    ("sieve", SERIES, 0.2),
    ("kernel", (*LINES, "kernel"), 0.1),
    ("rules", ("rule",), 0.2),
    ("rules", (*LINES, "rule"), 0.1),
    ("combined", (*SERIES, "kernel", "rule"), 0.1),
)
# The power on each class's marginal likelihood. Evidence overstates a class whose pieces were chosen by looking at
# the data, and no class is exactly right.
TEMPERING = 0.75

# Boosting the remainder

# z^2 beyond lines. Where less stands out from the noise, trees will find nothing either.
BOOSTING_NONLINEARITY = 40
# The strongest variables, which the trees may split.
BOOSTING_VARIABLES = 10
# Levels in a tree: one more than a rule has edges, to reach what rules cannot.
BOOSTING_DEPTH = 4
# The share of each Newton step, the most rounds, and the rounds without gain that end it. Most remainders are
# noise, so it moves fast and gives up early.
BOOSTING_RATE = 0.2
BOOSTING_ROUNDS = 200
BOOSTING_PATIENCE = 3
# The z statistic of the held-out gain at which the trees are kept. Stopping at the best round flatters it.
BOOSTING_Z = 1.5
