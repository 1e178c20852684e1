"""Small helpers that every part may use. They know nothing of data sets, models or records."""
