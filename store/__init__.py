"""Durable state in LMDB: tables, group commit, the outbox and the format version."""
