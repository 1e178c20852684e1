"""What only a whole split shows: its fingerprint, and signs that its files are misread."""
