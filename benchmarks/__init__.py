"""Time hybridqnn beside other simulators. Run `python -m benchmarks --help`."""
