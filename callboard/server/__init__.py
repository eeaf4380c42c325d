"""The runtime over HTTP. `Server` needs the `server` extra, and the dispatcher does not."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
