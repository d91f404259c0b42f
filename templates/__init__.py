"""Jinja templates for the summary and the report."""
