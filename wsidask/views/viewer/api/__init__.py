"""The JSON API. A handler takes the visit and its parsed arguments, and runs in a worker thread.

It returns a response, or a value to be sent as JSON.
"""
