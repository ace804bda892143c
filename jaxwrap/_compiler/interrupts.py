"""Noticing Ctrl-C in a callback.

The main thread waits inside XLA for a program that has callbacks, and only it can raise
`KeyboardInterrupt`. If XLA runs them on another thread, a whole training run would ignore Ctrl-C.
"""

import ctypes
import functools
import signal
import socket
import threading

_unhandled: set[int] = set()


def watch() -> None:
    """Start listening for signals, which only the main thread may ask for."""
    if threading.current_thread() is threading.main_thread():
        _listening()


def raise_if_interrupted() -> None:
    """End the program that keeps the main thread from raising its `KeyboardInterrupt`."""
    is_waiting = signal.SIGINT in _unhandled
    if is_waiting and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        raise KeyboardInterrupt


@functools.cache
def _listening() -> tuple[socket.socket, socket.socket]:
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    if (taken := signal.set_wakeup_fd(writer.fileno())) == -1:
        threading.Thread(target=_note_signals, args=[reader], daemon=True).start()
    else:  # an event loop needs it more
        signal.set_wakeup_fd(taken)
    return reader, writer


def _note_signals(reader: socket.socket) -> None:
    python = ctypes.pythonapi
    while numbers := reader.recv(64):
        _unhandled.update(numbers)
        # The main thread makes this call as soon as it can handle signals itself.
        python.Py_AddPendingCall(python.PySet_Clear, ctypes.py_object(_unhandled))
