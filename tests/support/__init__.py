"""Code that the test modules share."""
