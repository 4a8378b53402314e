"""Helpers for assertions on terminal output."""

import re


def collapse_spaces(text):
    """Replace each run of spaces in `text` with one, so that an assertion does not depend on column widths."""
    return re.sub(" +", " ", text)
