"""Normalize: convert raw rows to usage rows with disjoint token buckets, and deduplicate them when a day is built."""
