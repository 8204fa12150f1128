"""A feed takes one tab's input to a captioner, and gives the page its updates: typed text, a camera or a file."""
