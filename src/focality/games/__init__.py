"""Cooperative games: arrays in, arrays out, no model."""
