"""The formats: from a file or an object in memory to a table of named cells."""
