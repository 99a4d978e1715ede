"""The benchmarks behind `make bench`. docs/performance.md explains each section."""
