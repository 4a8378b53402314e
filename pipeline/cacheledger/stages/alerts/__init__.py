"""The alert rules, which are evaluated on one month of published marts."""
