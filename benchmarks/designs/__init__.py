"""Design under limits, worst cases and integers: the problems, their peers and our runs."""
