"""What the entry points return."""
