"""Speech synthesis by flow matching, with durations from monotonic alignment."""
