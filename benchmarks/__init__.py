"""Speed and memory benchmarks. Run ``python -m benchmarks.speed``."""
