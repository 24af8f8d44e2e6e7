"""The verdict suite: generated problems with known answers, on which what a run says is compared with the truth."""
