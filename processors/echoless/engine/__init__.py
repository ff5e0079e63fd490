"""Engines run the agents: on Kafka with transactions, or in memory."""
