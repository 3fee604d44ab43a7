"""What a loop can be given beside its agent and bonus: sub-goals, imitation, forced actions and so on."""
