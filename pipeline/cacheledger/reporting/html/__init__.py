"""The HTML report: a self-contained page that works offline."""
