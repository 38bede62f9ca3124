"""Targets in, tables out, keeping what has been computed."""
