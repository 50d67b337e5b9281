"""Checks made before any weights load."""
