"""One module for each runtime. Only its own environment can import it.

An agent driver has `open_runtime(data, script)`, an async context manager that gives a
`bench.script.Run`. Without a script, it calls the Chat Completions server at `OPENAI_BASE_URL`.
The peers do that on aiohttp, as the OpenAI SDK advises for many concurrent requests. They import
their HTTP models only then, since a larger heap would slow their garbage collection elsewhere.
"""
