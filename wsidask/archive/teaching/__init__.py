"""From a user's marks to refined searches, concepts and measures."""
