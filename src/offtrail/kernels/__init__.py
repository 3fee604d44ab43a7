"""Speed primitives. Each has a plain version that reads as its definition, and a compiled one for the CPU."""
