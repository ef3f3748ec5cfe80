"""Loading an implementation, timing it and weighing it."""
