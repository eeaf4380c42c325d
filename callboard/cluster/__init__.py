"""Many workers on NATS JetStream. Nothing else of Callboard imports this until it is asked for."""

from importlib.util import find_spec

from callboard.domain.errors import InvalidInput

if find_spec("nats") is None:
    raise InvalidInput("A cluster needs the cluster extra: pip install 'callboard[cluster]'")
