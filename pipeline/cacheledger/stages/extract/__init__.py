"""Extract: convert source files to raw rows. Only new bytes are parsed, and prompt text is discarded."""
