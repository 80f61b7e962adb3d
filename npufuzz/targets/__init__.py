"""One adapter for each kind of back end, behind the protocol in `protocol`."""
