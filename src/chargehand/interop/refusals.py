"""The ways in which the service turns a caller down. A plain ConfigError is a bad request."""

from chargehand.contracts.errors import ChargehandError


class Refusal(ChargehandError):
    """Its message is fit for a caller: it names nothing on the server."""


class Unknown(Refusal):
    """The service has no such run."""


class Conflict(Refusal):
    """The run is not in a state for what was asked."""


class TooLarge(Refusal):
    pass


class Full(Refusal):
    """The queue is."""


class Unavailable(Refusal):
    """The server is stopping, or its store is away."""
