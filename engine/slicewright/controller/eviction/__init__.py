"""How running gangs are stopped."""
