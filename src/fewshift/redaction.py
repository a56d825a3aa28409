"""Keeping passwords, tokens and keys out of what is logged, tagged or posted."""

import os
import re
from urllib.parse import unquote

_HIDDEN = "***"
_SECRET_VARIABLE = re.compile(r"(PASSWORD|SECRET|TOKEN|_KEY|AUTH_STRING|CONNECTION_STRING)$")
_SECRET_SETTING = re.compile(
    r"(?i)(?<=[?&;])(\w*(?:password|pwd|secret|token|key)|sig|[\w-]*signature)=[^&;\s'\"]+"
)
# Up to the last @, since a password that was not percent-encoded can hold any character.
_LOGIN = re.compile(r"^[\w+.-]+://([^:/@]*:(.+))@")
# A shorter secret is hidden only inside its URL: it may well be an ordinary word of the text.
_SHORTEST_ALONE = 9


def without_secrets(text: str) -> str:
    """Hide the credentials of a text's URLs, and those that the environment holds.

    >>> without_secrets("No answer from https://ann:pw@host/api?sig=abc&page=2")
    'No answer from https://host/api?sig=***&page=2'
    """
    for name, value in list(os.environ.items()):
        secrets = [value] if _SECRET_VARIABLE.search(name) else []
        if login := _LOGIN.match(value):
            text = text.replace(f"{login[1]}@", "")
            secrets = [login[2], unquote(login[2])]
        for secret in secrets:
            if len(secret) >= _SHORTEST_ALONE:
                text = text.replace(secret, _HIDDEN)
    return _SECRET_SETTING.sub(rf"\1={_HIDDEN}", without_credentials(text))


def without_credentials(text: str) -> str:
    """Remove the users and passwords from the URLs in a text."""
    return re.sub(r"://[^/\s]*@", "://", text)
