"""What `check_reward` tries, and the made-up experience that it uses."""
