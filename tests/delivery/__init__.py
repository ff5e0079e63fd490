"""Delivery and actions."""
