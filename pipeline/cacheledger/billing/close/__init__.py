"""Closing a month: immutable statements, and corrections for later changes to the ledger."""
