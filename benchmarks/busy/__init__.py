"""`make bench-busy`: how decisions, passes over a backlog and the service hold up on busy clusters."""
