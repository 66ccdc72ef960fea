"""Times the ops beside their fastest peers. `make bench` runs it; see docs/benchmarks.md."""
