"""Sets of hashes that are stored as sorted series, which takes 8 bytes for each."""

import polars as pl


def is_in_sorted(hashes: pl.Series, sorted_hashes: pl.Series) -> pl.Series:
    """Return whether each of `hashes` is in `sorted_hashes`. A null is not."""
    # `is_in` builds a hash set on every call, so it is faster than a binary search only if the set is small.
    if len(sorted_hashes) <= len(hashes):
        return hashes.is_in(sorted_hashes.implode()).fill_null(False)
    indexes = sorted_hashes.search_sorted(hashes).clip(upper_bound=len(sorted_hashes) - 1)
    return sorted_hashes.gather(indexes).eq_missing(hashes)


def select_duplicates(sorted_hashes: pl.Series) -> pl.Series:
    """Return those of `sorted_hashes` that equal the previous one."""
    return sorted_hashes.filter(sorted_hashes == sorted_hashes.shift())
