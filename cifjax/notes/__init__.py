"""What we tell the user: notes, errors and progress."""
