"""The cluster engine: a run spread over processes that share a store, with Temporal to wake them."""
