"""The records that the verbs return, their summaries, and model files."""
