"""Messages to the lab, through Apprise, to the addresses in ``MESOQ_NOTIFY``.

The addresses hold passwords, so they are never stored or shown. Each message is sent by a process
of its own, so that a slow server delays neither the guard nor the end of a command.
"""

import logging
import os
import platform
import subprocess
import sys
import threading
from typing import Any

from mesoq.errors import InputError

VARIABLE = "MESOQ_NOTIFY"
_LONGEST = 4000  # characters, which every system's command line takes
# How a process starts that neither Ctrl-C nor a closed terminal reaches.
DETACHED: dict[str, Any] = {
    "stdin": subprocess.DEVNULL,
    "stderr": subprocess.DEVNULL,
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NO_WINDOW", 0),
}
log = logging.getLogger(__name__)


def addresses() -> str:
    """The recipients, with spaces between; empty if there are none."""
    return os.environ.get(VARIABLE, "").strip()


def check_addresses() -> None:
    """Refuse addresses that Apprise cannot read, while somebody is still there to mend them."""
    if addresses():
        _recipients()


def notify(title: str, body: str) -> None:
    """Send one message, if there are addresses, and return at once."""
    if not addresses():
        return
    texts = (f"mesoq on {platform.node()}: {title}", body or title)
    command = [sys.executable, "-P", "-m", __name__]
    command += [text[:_LONGEST].replace("\0", "") for text in texts]
    try:
        sender = subprocess.Popen(command, stdout=subprocess.DEVNULL, **DETACHED)
    except OSError as error:
        log.warning("The message to %s could not be sent: %s.", VARIABLE, error)
        return
    threading.Thread(target=_tell_of_failure, args=[sender], daemon=True).start()


def _tell_of_failure(sender: "subprocess.Popen[bytes]") -> None:
    if sender.wait():
        log.warning("A message did not reach every address in %s.", VARIABLE)


def _recipients() -> Any:
    import apprise

    logging.getLogger("apprise").disabled = True  # it would repeat an address that it dislikes
    recipients = apprise.Apprise()
    for number, address in enumerate(addresses().split(), 1):
        if not recipients.add(address):
            raise InputError(
                f"address {number} in {VARIABLE} is not one that Apprise knows; "
                "write each as in ntfy://topic, with spaces between"
            )
    return recipients


if __name__ == "__main__":
    sys.exit(not _recipients().notify(title=sys.argv[1], body=sys.argv[2], body_format="text"))
