"""Aggregate: price a batch of days, compute their daily marts, and write them to staging for the gate."""
