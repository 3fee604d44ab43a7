"""Training loops: collect experience, then learn from it. Importing this loads no network code."""
