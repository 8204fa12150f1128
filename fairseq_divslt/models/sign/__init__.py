"""These models translate clips of sign language into text."""
