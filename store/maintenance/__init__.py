"""Checking, copying, exporting and thinning a store. Users call it as `callboard.maintenance`."""
