"""`callboard demo`: only the model is scripted. The repo, tools, store and crash are real."""
