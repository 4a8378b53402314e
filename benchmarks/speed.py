"""Speed and memory, as ratios within one run.

The total cost of every run is checked against that of the generated calls. Logs are written to the system's temporary
directory.
"""

import argparse
import tempfile
from pathlib import Path

from comparisons import benchmark_labelled, benchmark_plain, benchmark_transcripts
from interfaces import benchmark_interfaces
from scaling import benchmark_formats, benchmark_memory, benchmark_worst_cases, benchmark_year

_DEFAULT_BENCHMARKS = {"transcripts": benchmark_transcripts, "labelled": benchmark_labelled, "plain": benchmark_plain}
_BENCHMARKS = _DEFAULT_BENCHMARKS | {
    "interfaces": benchmark_interfaces,
    "year": benchmark_year,
    "worst-cases": benchmark_worst_cases,
    "formats": benchmark_formats,
    "memory": benchmark_memory,
}


def main() -> None:
    """Run each benchmark that the command line names, in a new temporary directory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", choices=_BENCHMARKS, help=f"default: {' '.join(_DEFAULT_BENCHMARKS)}")
    parser.add_argument("--scale", type=int, default=1_000_000, help="the call count that every size is a multiple of")
    arguments = parser.parse_args()
    for name in arguments.benchmarks or _DEFAULT_BENCHMARKS:
        with tempfile.TemporaryDirectory(prefix="cacheledger-") as directory:
            _BENCHMARKS[name](Path(directory), arguments.scale)


if __name__ == "__main__":
    main()
