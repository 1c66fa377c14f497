"""The result of `report`, and its web page."""
