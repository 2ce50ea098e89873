"""`augenc search`: the files, or the moments in long files, that are most like a query."""
