"""From sources to captures: which files hold which processes, and which of those are one run."""
