"""The programs that the checks run, bare or traced. Each prints what it measured as its last act."""
