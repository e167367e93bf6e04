"""Other frameworks' tasks, as tasksets. Unlike the built-in tasksets, these may use private modules."""
