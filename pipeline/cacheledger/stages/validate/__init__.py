"""Validate: the Great Expectations gate that each staged day must pass before it is published."""
