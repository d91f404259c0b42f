"""The numbers behind the gates, chosen on the tuning families of random problems.

Coordinates have a standard deviation of about 1, and so has the response.
"""

# Where gates are tried

# Rows that a chain sees, since each move costs a pass over them. Coefficients are then fitted on all rows.
MOST_ROWS = 25_000
# With fewer rows, a search for gates finds only noise.
FEWEST_ROWS = 200
# The strongest variables, which get a coordinate.
MOST_VARIABLES = 32
# A variable's first share of the gates is 1, plus up to this much more, half of it at this z^2 in the expansion.
EXTRA_INTEREST = 2.0
INTERESTING = 8.0
# An outcome that is never negative is an amount if its skewness is above this.
AMOUNT_SKEWNESS = 1.0
# Its noise must also be this many times larger where its mean is high than where it is low.
AMOUNT_NOISE_RATIO = 1.3
# The limits on an amount's baseline, relative to its mean, and its first share of the gates beside a variable's 1.
BASELINE_RANGE = (0.1, 10.0)
BASELINE_INTEREST = 2.0
# The most residuals that are clipped, as a multiple of the root of their number, and the least standard deviations.
CLIPPED_ROWS = 0.7
LEAST_CLIPPED = 3.0
# A fit whose residuals are below this share of the response is exact, and leaves nothing to find.
EXACT_FIT = 1e-9
# The least noise, as a share of the response's variance. Single precision cannot resolve a closer fit.
LEAST_NOISE = 1e-3

# The prior

# The odds of k + 1 terms against k are TERM_ODDS + EXTRA_TERM_ODDS / (k + 1).
TERM_ODDS = 1.2
EXTRA_TERM_ODDS = 2.0
MOST_TERMS = 80
# The chance that a term has 0, 1, 2, ... gates.
DEPTHS = (0, 0.45, 0.33, 0.15, 0.05, 0.02, 0)
# The chance that a gate in a product is one that another term has, as a tree reuses its splits.
SHARED_GATE = 0.15
# Gates' worth of weight on the first guess at which kinds and variables are used. The chain's own gates add to it.
KIND_CONCENTRATION = 3.0
VARIABLE_CONCENTRATION = 3.0
# Gates' worth of odds that a gate is oblique, against one that it is not.
OBLIQUE_ODDS = 0.3
# The standard deviation of a direction's other weights, relative to its largest.
WEIGHT_SPREAD = 0.7
# The variance of the terms' coefficients is lognormal: its median, and the standard deviation of its log.
TERM_VARIANCE = (0.25, 1.6)
# The same for the lines, in units of a slope's sampling variance.
LINE_VARIANCE = (0.4, 3.0)

# The search

# The share of each move.
MOVES = {"add": 0.12, "exchange": 0.12, "edit": 0.16, "extend": 0.08, "slide": 0.26, "turn": 0.26}
# Gates and parents in a catalogue. Every pair is screened when a term is added.
CATALOGUE_GATES = 192
CATALOGUE_PARENTS = 48
# The chance that a parent has 0, 1, 2, ... gates, and that they are new and not taken from a term.
PARENT_DEPTHS = (0.02, 0.55, 0.3, 0.1, 0.03)
NEW_PARENT = 0.3
# The chance that a parent has a term's first gates, as in a tree, and not a random choice of them.
FIRST_GATES = 0.6
# Rows on which the screen measures a candidate's size, and the share of that size which other terms do not explain.
SCREENING_ROWS = 768
NOVEL_SHARE = 0.8
# Candidates that pass the screen and are scored exactly, and other terms' gates that are tried with them.
FINALISTS = 10
BORROWED_GATES = 8
# Places tried in a slide, and the chance that they come from the prior and not from nearby.
SLIDES = 14
REDRAWN = 0.35
# Moves in a round. Each round has a new catalogue and new variances, and ends with a draw.
ROUND = 30
# A chain runs this many rounds, and more for each gate in a term whose z^2 is clear.
FEWEST_ROUNDS = 6
ROUNDS_PER_GATE = 10
MOST_ROUNDS = 160
CLEAR_TERM = 12
# With over twice this many rows, the most rounds fall with their square if the expansion has at most this dimension...
CHEAP_ROWS = 1800
SIMPLE_DIMENSION = 12
# ...and this many rounds on its residuals find no term with this z^2, which noise hardly ever reaches.
PROBING_ROUNDS = 3
PROBED_TERM = 30
# The share of a chain's rounds that are discarded, and the most draws kept from the rest.
BURN_IN = 0.3
MOST_DRAWS = 20
# With many rows, draws differ less and cost more. Their number times the rows is held to this, down to the fewest.
DRAWN_ROWS = 400_000
FEWEST_DRAWS = 3

# The mixture

# The first guess at the gates' share: its limit, and the clear gates at which it is half of that.
MOST_GUESSED_SHARE = 0.9
HALF_SHARE_GATES = 1.0
# Being in proportion to a baseline counts as this many clear gates.
PROPORTIONAL_GATES = 3.0
# The z^2 of difference between the two fits that this guess is worth.
GUESS_STRENGTH = 25.0
# Intervals add this multiple of the gates' mean posterior variance, and the second multiple times their share. Both
# posteriors take terms too faint to find for absent, and a function that has shown many terms is likely to hide more.
UNSEEN = 0.5
UNSEEN_BY_SHARE = 0.4
