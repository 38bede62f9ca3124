"""Targets in, a report out."""
