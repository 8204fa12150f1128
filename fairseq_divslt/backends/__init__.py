"""What a stream translates with. A back end continues a committed translation, for many requests at once."""
