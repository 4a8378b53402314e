"""Estimate what a workload would have cost under other cache policies and on other models."""
