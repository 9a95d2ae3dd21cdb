"""An SMTP server on the loopback address that keeps what it receives."""

import email
import email.policy
import json
from contextlib import contextmanager

from aiosmtpd.controller import Controller

from tests.support.processes import free_port


class Inbox:
    def __init__(self, port):
        self.messages = []
        extra = {"disable_ssl": True, "disable_tls": True, "from_email": "elt@example.org"}
        self.connection = json.dumps({"conn_type": "smtp", "host": "127.0.0.1", "port": port, "extra": extra})

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.messages.append((envelope.rcpt_tos, message["Subject"], message.get_body().get_content()))
        return "250 OK"

    def bodies(self, subject):
        return [body for _, received, body in self.messages if received == subject]


@contextmanager
def smtp_server():
    port = free_port()
    inbox = Inbox(port)
    controller = Controller(inbox, hostname="127.0.0.1", port=port, server_hostname="localhost")
    controller.start()
    try:
        yield inbox
    finally:
        controller.stop()
