"""Deciding what to compute and what it may replace, computing it, and publishing it."""
