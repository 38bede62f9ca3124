"""Prompts and a model in, interactions out."""
