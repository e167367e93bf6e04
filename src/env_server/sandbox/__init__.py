"""What is the same under every runtime: waiting for room, running commands, and clearing up."""
