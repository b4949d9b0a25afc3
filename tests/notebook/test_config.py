"""`%config ClMagics` and `clmagic.settings` are one set of values."""

import pytest

import clmagic


def test_config_sees_and_undoes_a_change_of_settings(shell):
    clmagic.settings.guard = "never"
    assert "Current: 'never'" in shell.run("%config ClMagics").text
    shell.run("%config ClMagics.guard = 'auto'")
    assert clmagic.settings.guard == "auto"


def test_one_setting_leaves_the_others_alone(shell):
    shell.run("%config ClMagics.guard = 'never'")
    clmagic.settings.guard = "always"
    shell.run("%config ClMagics.guard_limit = 4096")
    assert (clmagic.settings.guard, clmagic.settings.guard_limit) == ("always", 4096)


def test_loading_changes_nothing(shell):
    clmagic.settings.zero_copy = False
    shell.run("%reload_ext clmagic")
    assert clmagic.settings.zero_copy is False


def test_a_bad_value_is_refused(shell):
    shell.run("%config ClMagics.guard = 'sometimes'")
    assert clmagic.settings.guard == "auto"


def test_a_mistyped_flag_of_cl_device(shell):
    with pytest.raises(clmagic.DeviceError, match="It takes `--list`"):
        shell.run("%cl_device --lsit")
