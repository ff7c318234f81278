"""Summary tables, HTML and ArviZ objects."""
