"""How processes coordinate: pub/sub and the leader lease. Safety rests on neither."""
