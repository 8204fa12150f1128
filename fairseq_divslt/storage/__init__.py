"""Reading and writing files: text, tables, pickles, manifests and outputs, and the limits on their sizes."""
