"""Seeded worlds of systems and people around a Guard. Only `run.py` imports the product."""
