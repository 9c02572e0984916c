"""What can go wrong. Each message is one line that names the cause."""


class MesoqError(Exception):
    """Base of every error that mesoq raises on purpose."""

    exit_status = 1


class InputError(MesoqError, ValueError):
    """A file, a setting or a voltage was refused before anything moved."""

    exit_status = 2


class FaultError(MesoqError, RuntimeError):
    """An instrument, an interlock, an engine or the disk failed while work was under way."""


class Aborted(MesoqError):
    """The user, or a signal, stopped the work."""

    exit_status = 130
