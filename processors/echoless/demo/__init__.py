"""Simulated systems, synced naively and then through a real worker."""
