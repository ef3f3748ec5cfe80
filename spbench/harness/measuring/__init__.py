"""What happens inside a worker: loading an implementation, timing it and weighing it."""
