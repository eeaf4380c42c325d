"""Which addresses a sandbox may reach. Pure decisions."""

from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Azure's host agent has a public number, and older Pythons take parts of 192.0.0.0/24 for public.
_INTERNAL = (ip_network("168.63.129.16/32"), ip_network("192.0.0.0/24"))


def _unwrap(text: str) -> IPv4Address | IPv6Address:
    """An IPv6 address that only carries an IPv4 one stands for that one."""
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_public(text: str) -> bool:
    address = _unwrap(text)
    if isinstance(address, IPv6Address):
        return address.is_global and address in _GLOBAL_UNICAST
    internal = any(address in network for network in _INTERNAL)
    return address.is_global and not address.is_multicast and not internal


def is_named(rules: Iterable[str], host: str, port: int, address: str) -> bool:
    """A rule is a network, an address, or a host name with wildcards and an optional port."""
    for rule in rules:
        with suppress(ValueError):
            if _unwrap(address) in ip_network(rule, strict=False):
                return True
        if any(fnmatchcase(name, rule.lower()) for name in (host, f"{host}:{port}")):
            return True
    return False
