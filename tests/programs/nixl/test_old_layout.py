"""A release of NIXL whose backends have other methods."""

import pytest
from agents import Agent, nixl


def test_the_plugin_refuses_it_and_says_why(capfd):
    with pytest.raises(nixl.nixlNotFoundError):
        Agent("old")
    log = capfd.readouterr().err
    assert "knows the layout of NIXL 1.0 to 1.5, and this NIXL has another" in log
    assert "prepMemView" in log
