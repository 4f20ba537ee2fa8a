"""The public functions: each validates, connects, executes and builds its result."""
