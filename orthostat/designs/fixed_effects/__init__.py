"""Effects identified within the levels of some factors."""
