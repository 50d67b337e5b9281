"""The machinery under reason-rl's four root scripts."""

__version__ = "0.1.0"
