"""The methods of `Workspace` and `Runtime` that deal with work, one feature to a file."""
