"""Who to treat."""
