"""Exploration for reinforcement learning."""
