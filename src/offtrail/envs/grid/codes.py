"""How one world is stored: a `grid` of int16 tiles, indexed [y, x], and a `state` row of int64.

Numba's cache notices an edit only in the file of the cached function. After editing this file or
`placing.py`, delete the `__pycache__` folders of this package.
"""

# A tile holds a kind, a colour and a door state, numbered as in MiniGrid's observations, then two
# things that the agent cannot see.
EMPTY, WALL, DOOR, KEY, BALL, BOX, GOAL, LAVA = 1, 2, 4, 5, 6, 7, 8, 9
KIND_BITS = 15
COLOUR_SHIFT, COLOUR_BITS, COLOURS = 4, 7 << 4, 6
RED, GREEN, BLUE, PURPLE, YELLOW, GREY = (colour << COLOUR_SHIFT for colour in range(COLOURS))
DOOR_SHIFT, DOOR_BITS = 7, 3 << 7  # zero when open
CLOSED, LOCKED = 1 << DOOR_SHIFT, 2 << DOOR_SHIFT
TARGET = 1 << 9  # picking this up, or opening it, solves the task
INSIDE_SHIFT = 10  # a box that holds a key has 1 + the key's colour number here

WALL_TILE, GOAL_TILE, LAVA_TILE = WALL | GREY, GOAL | GREEN, LAVA | RED

# Columns of the state row. Each moving obstacle takes two more, x and y, from OBSTACLES on.
X, Y, HEADING, CARRIED, STEPS, DOORS, RANDOM, OBSTACLES = range(8)

LEFT, RIGHT, FORWARD, PICK_UP, DROP, TOGGLE, WATCH_TV = range(7)
VIEW = 7
TV_ROWS = 2

# `info["cell"]` packs x, y, the carried tile and the doors' states, one base-3 digit each.
CELL_Y, CELL_CARRIED, CELL_DOORS = 6, 12, 19
DOOR_DIGITS = 3**27
