"""Effects identified by an instrument."""
