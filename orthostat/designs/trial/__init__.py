"""Arms that were assigned at random, perhaps within strata, and the tables that a trial reports."""
