"""One module for each runtime. Only its own environment can import it.

An agent driver has `open_runtime(data, script)`, an async context manager that gives a
`bench.script.Run`. Without a script, it calls the Chat Completions server at `OPENAI_BASE_URL`.
"""
