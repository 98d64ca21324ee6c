"""What the public calls return, and the questions that it answers."""
