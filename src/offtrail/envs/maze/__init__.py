"""Mazes drawn in text files."""

from offtrail.envs.maze.layout import MAZE_IDS, Maze, load_maze, parse_maze
from offtrail.envs.maze.vector import MazeVectorEnv

__all__ = ["MAZE_IDS", "Maze", "MazeVectorEnv", "load_maze", "parse_maze"]
