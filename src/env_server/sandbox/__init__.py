"""An episode's sandboxes under any runtime: choosing and starting them, running commands, and cleaning up."""
