"""What the tests drive the product with: a scripted model server, and the real commands as processes."""
