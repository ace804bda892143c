"""Programs to read, run and copy. They are outside the library."""
