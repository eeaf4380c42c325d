"""`callboard.toml`: `schema` says what it holds, `document` reads it, `loading` brings it alive."""
