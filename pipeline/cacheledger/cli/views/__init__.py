"""Terminal output, in one module for each command or summary section."""
