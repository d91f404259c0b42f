"""A folder for each research design, with its entry point, reading, loss, checks, result, sections and plots."""
