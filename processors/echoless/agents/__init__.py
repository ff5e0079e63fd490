"""Agents turn messages into messages and state. They do no I/O, so every engine runs the same ones."""
