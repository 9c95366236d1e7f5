"""From a leased batch of runs to messages in the broker."""
