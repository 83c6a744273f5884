"""A run spread over processes that share a store. How they are called on is the business of `engines.temporal`."""
