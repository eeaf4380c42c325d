"""Run many LLM agents at once, durably."""
