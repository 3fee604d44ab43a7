"""Small tasks on which exploration goes wrong. Importing this package registers them with Gymnasium."""

from offtrail.envs.suites.traps import TRAPS, register

for _id in TRAPS:
    register(_id)
