"""Inside a kernel: what thread traces and PC samples say of its instructions."""
