"""Greedy merging of subclusters: CURE, ROCK and CHAMELEON."""
