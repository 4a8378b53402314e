"""Tenant statements and exports."""
