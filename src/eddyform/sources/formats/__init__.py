"""A file or a folder for each family of formats, and the pieces that several of them share."""
