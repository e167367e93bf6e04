"""The REPL itself. Its source is sent into the sandbox, and runs on any Python from 3.6 with nothing installed.

`serve` keeps the variables. Each `ask` hands it one request and the place for what it prints, and reports the answer
on standard error: that the code has ended, or that it is waiting for replies from the model.
"""

import array
import ast
import json
import os
import signal
import socket
import sys
import threading
import traceback
import types
from typing import Any, Dict, List  # noqa: UP035

Message = Dict[str, Any]  # noqa: UP006
Texts = List[str]  # noqa: UP006


class OutOfTime(BaseException):
    pass


class Kernel:
    def __init__(self, listener: socket.socket, context: str) -> None:
        self.listener = listener
        self.lock = threading.Lock()
        self.running = False
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")  # so that its functions can be pickled
        vars(self.main).update(context=context, llm=self.llm, llm_batch=self.llm_batch)
        signal.signal(signal.SIGALRM, self.interrupt)

    def llm(self, prompt: str) -> str:
        return self.llm_batch([prompt])[0]

    def llm_batch(self, prompts: Texts) -> Texts:
        if isinstance(prompts, str):
            raise TypeError("llm_batch takes a list of prompts; for one, use llm")
        prompts = [str(prompt) for prompt in prompts]
        with self.lock:
            if not self.running:
                raise RuntimeError("the model can be called only while your code is running")
            seconds_left = signal.setitimer(signal.ITIMER_REAL, 0)[0]
            self.answer({"prompts": prompts})
            request = self.receive()
            signal.setitimer(signal.ITIMER_REAL, max(seconds_left, 0.001))
        if "error" in request:
            raise RuntimeError(request["error"])
        return list(request["replies"])

    def serve(self) -> None:
        pid = os.getpid()
        while True:
            request = self.receive()
            ending = self.execute(request["code"], request["seconds"])
            if os.getpid() != pid:
                os._exit(0)
            with self.lock:
                self.running = False
                self.answer({"ending": ending})

    def execute(self, code: str, seconds: float) -> str:
        """As in an interactive session, the value of a last expression is printed."""
        try:
            self.running = True
            signal.setitimer(signal.ITIMER_REAL, seconds)
            tree = ast.parse(code, "<repl>")
            last = tree.body[-1] if tree.body else None
            if isinstance(last, ast.Expr):
                tree.body.pop()
            exec(compile(tree, "<repl>", "exec"), vars(self.main))
            if isinstance(last, ast.Expr):
                sys.displayhook(eval(compile(ast.Expression(last.value), "<repl>", "eval"), vars(self.main)))
        except OutOfTime:
            return "timeout"
        except BaseException as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
            own = [] if isinstance(error, SyntaxError) else traceback.format_list(frames)
            os.write(2, "".join(own + traceback.format_exception_only(type(error), error)).encode(errors="replace"))
            return "error"
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        return "ok"

    def interrupt(self, *_: Any) -> None:
        if self.running:
            raise OutOfTime

    def receive(self) -> Message:
        self.connection = self.listener.accept()[0]
        output = array.array("i", self.connection.recvmsg(1, socket.CMSG_SPACE(4))[1][0][2])[0]
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        with self.connection.makefile("rb") as stream:
            return dict(json.load(stream))

    def answer(self, message: Message) -> None:
        self.connection.sendall(json.dumps(message).encode() + b"\n")
        self.connection.close()


def serve(folder: str) -> None:
    workdir, listener = os.getcwd(), socket.socket(socket.AF_UNIX)
    os.chdir(folder)  # a socket's path must be short
    listener.bind("socket")
    listener.listen(1)
    os.chdir(workdir)
    sys.path.insert(0, "")
    kernel = Kernel(listener, sys.stdin.buffer.read().decode())
    pid = os.fork()
    if pid:
        print(pid)
        return
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    kernel.serve()


def ask(folder: str) -> None:
    os.chdir(folder)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect("socket")
        connection.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [1]))])
        connection.sendall(sys.stdin.buffer.read())
        connection.shutdown(socket.SHUT_WR)
        sys.stderr.buffer.write(connection.makefile("rb").readline())


if __name__ == "__main__":
    program = sys.modules["__main__"]  # keeps these functions' globals alive once the REPL takes the name
    {"serve": serve, "ask": ask}[sys.argv[1]](sys.argv[2])
