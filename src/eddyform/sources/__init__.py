"""Cases as they are stored: reading, surveying, packing and writing them."""
