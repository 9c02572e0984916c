from tests.instruments.guard.watchers import no_watcher  # noqa: F401
