"""Shows takeover, size, throughput and cost on real Temporal and PostgreSQL servers. It needs Linux."""
