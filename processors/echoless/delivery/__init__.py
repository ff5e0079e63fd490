"""Delivery: applies writes to HTTP APIs and SQL databases, and answers each with a receipt."""
