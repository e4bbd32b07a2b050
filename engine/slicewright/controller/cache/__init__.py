"""The cluster's gangs as the informers show them, and what the controller remembers of each."""
