"""Jobs drawn at random, so that nobody can have tuned to them."""
