import inspect

import pytest

import wsidask

CALLABLES = [name for name in wsidask.__all__ if callable(getattr(wsidask, name)) and "Error" not in name]


@pytest.mark.parametrize("name", CALLABLES)
def test_a_notebook_can_show_every_public_signature(name):
    public = getattr(wsidask, name)
    methods = [method for own, method in inspect.getmembers(public, inspect.isfunction) if own[0] != "_"]
    for function in public, *methods:
        assert inspect.signature(function).parameters
