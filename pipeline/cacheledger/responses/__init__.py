"""Parsing of provider responses into usage and billing facts, without prompt or completion text."""
