"""What rewards remember. Each memory takes a whole batch at once, in compiled loops on the host."""
