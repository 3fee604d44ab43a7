"""Expressions such as "e3b*rnd", and the options of their terms."""
