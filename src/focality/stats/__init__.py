"""Intervals, contrasts and the paper's claims: tables in, tables out."""
