"""From what readers state to a `Capture`: keys, passes, coordinates, checks and the cache."""
