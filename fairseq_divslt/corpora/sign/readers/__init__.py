"""Readers of the files that list a corpus's clips and references: tables, annotations and published releases."""
