"""Group runs into leaderboards and test the differences between their entries."""
