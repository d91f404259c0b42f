"""A loss that the user writes."""
