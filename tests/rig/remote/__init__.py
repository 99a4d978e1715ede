"""The code that runs on the machines under test. It imports only the standard library."""
