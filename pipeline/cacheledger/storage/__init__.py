"""Local and object storage."""
