"""What we tell the user: notes, errors and progress."""

from cifjax.notes.note import Note, kind_of, message_of, worded

__all__ = ["Note", "kind_of", "message_of", "worded"]
