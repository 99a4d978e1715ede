"""The benchmark code that runs on the machines under test."""
