"""The measures that several rules share."""

PLAUSIBLE, SIGNIFICANT = 2, 3  # standard deviations: what chance may well give, and what it seldom does
HORIZON = 0.3  # of the scales: how far a local model is taken to hold, when nothing else is known
FIRST_RADIUS = 0.45  # of each scale, for the first steps and the points scattered before them
SLOW = 1e-4  # of the objective: a smaller change is hardly any
RECENT = 2000  # samples: older ones are not searched
