"""Breakers, alerts and bounded state."""
