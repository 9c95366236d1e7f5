"""The Tempus tab in Flower, and the HTTP API behind it. Both are fronts over the admin."""
