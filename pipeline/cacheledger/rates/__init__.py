"""Dated rate tables, and the quote that they give for one call."""
