"""What `init` works out about tables, from a bounded sample of rows. It also stands in for omitted options."""
