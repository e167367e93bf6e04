"""What the dashboard keeps between polls."""
