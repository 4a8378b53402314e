"""Audits that reuse the pipeline's stages: the `inspect`, `explain`, `rates diff` and `verify` commands."""
