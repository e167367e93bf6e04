"""`evalstream.evaluate`: running an eval from Python."""
