"""Echoless makes two-way sync safe."""
