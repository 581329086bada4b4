"""Composing mail and handing it to an SMTP server or a Maildir."""
