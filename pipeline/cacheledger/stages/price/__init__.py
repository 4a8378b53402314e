"""Price: compute the cost of each call in exact decimals, at the rates in effect at its timestamp."""
