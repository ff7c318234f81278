"""How the time and memory of the public methods grow with the rows."""
