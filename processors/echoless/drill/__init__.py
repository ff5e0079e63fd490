"""The acceptance scenarios, run against a user's topology on simulated systems and a simulated clock."""
