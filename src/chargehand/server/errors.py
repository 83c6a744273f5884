"""The ways in which the service turns a caller down. A plain ConfigError is a bad request."""

from chargehand.contracts.errors import ChargehandError


class ServiceError(ChargehandError):
    """Its message is fit for a caller: it names nothing on the server."""


class RunNotFound(ServiceError):
    """The service has no such run."""


class StateConflict(ServiceError):
    """The run is not in a state for what was asked."""


class RequestTooLarge(ServiceError):
    pass


class QueueFull(ServiceError):
    """The queue is."""


class ServiceUnavailable(ServiceError):
    """The server is stopping, or its store is away."""
