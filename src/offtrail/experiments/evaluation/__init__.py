"""Playing evaluation episodes, testing a run's target, and describing its result."""
