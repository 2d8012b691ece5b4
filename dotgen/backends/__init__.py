"""Each backend picks a route for a piece of work, then binds it to a callable."""
