"""The commands: reads configs, starts and ends processes, and talks to the user."""
