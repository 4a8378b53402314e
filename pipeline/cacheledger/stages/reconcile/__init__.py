"""Reconcile: store what the providers billed, and compare it with the ledger."""
