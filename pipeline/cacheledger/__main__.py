"""The entry point of `python -m cacheledger`."""

from cacheledger.cli import main

main()
