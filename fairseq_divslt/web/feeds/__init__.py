"""A feed takes one tab's input to a stream, and gives the page its updates: typed text, a camera or a file."""
