"""The programs that the checks run, untraced or traced. Each prints what it measured just before it ends."""
