"""A program that makes a listening socket, and sends it to the Unix socket in FOLDER. Arguments: FOLDER [PID].

With PID, it first joins that process's network namespace. That takes a process with one thread, so the worker cannot
do it. It uses the standard library alone, as it may run in a container.
"""

import ctypes
import fcntl
import os
import socket
import sys

RECEIVER = "receiver"
_NS_GET_USERNS = 0xB701  # see ioctl_ns(2)


def _join(namespace: int, kind: str) -> None:
    is_ours = os.path.samestat(os.fstat(namespace), os.stat(f"/proc/self/ns/{kind}"))
    if is_ours:
        return
    if kind == "net":  # only a member of the user namespace that owns it may join it
        _join(fcntl.ioctl(namespace, _NS_GET_USERNS), "user")
    if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
        raise OSError(f"cannot join the sandbox's {kind} namespace: {os.strerror(ctypes.get_errno())}")


def _main(folder: str, pid: str = "") -> None:
    os.chdir(folder)
    sender = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    sender.connect(RECEIVER)
    if pid:
        _join(os.open(f"/proc/{pid}/ns/net", os.O_RDONLY), "net")
    listening = socket.create_server(("127.0.0.1", 0))
    socket.send_fds(sender, [b"."], [listening.fileno()])


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
