"""What a replay showed, as scores, words and one HTML page."""
