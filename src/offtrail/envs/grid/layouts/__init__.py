"""Layout generators with `minigrid`'s distributions.

Each takes one world's grid and state row, then the task's numbers. It overwrites the whole grid, and sets
the agent's position and heading. Each is cached by itself, so a task loads only its own.
"""
