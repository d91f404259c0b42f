"""Treatment rules: their classes, how they are learned, and what they are worth."""
