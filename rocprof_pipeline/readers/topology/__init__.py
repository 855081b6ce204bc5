"""The forms in which drivers and tools describe a GPU."""
