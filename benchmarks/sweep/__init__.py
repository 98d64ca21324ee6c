"""Real frames, chosen by a rule, on which the speed targets are judged."""
