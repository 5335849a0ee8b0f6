"""The implementations that the benchmarks and the tests compare against."""
