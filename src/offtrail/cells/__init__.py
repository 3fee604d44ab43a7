"""What counts as one place, for PotER, search and coverage."""
