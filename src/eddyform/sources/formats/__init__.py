"""One file for each format, and the pieces that several of them share."""
