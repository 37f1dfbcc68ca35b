"""The darktable plugin: its Lua script, its installer, and the worker that the script starts."""
