"""What the front process and its workers use to talk to each other."""
