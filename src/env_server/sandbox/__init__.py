"""What is the same under every runtime: waiting for capacity, running commands, and cleaning up."""
