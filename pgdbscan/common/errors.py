"""The exception classes of pgdbscan."""


class Error(Exception):
    """The base class of every error that pgdbscan raises.

    Parameters
    ----------
    message
        What failed. Also an attribute.
    hint
        How to correct it, or None. Also an attribute, and the second line of `str(error)`.
    """

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class InputError(Error, ValueError):
    """An argument, a privilege or the data is invalid, so the same call would fail again.

    Attributes
    ----------
    message
        What is invalid.
    hint
        How to correct it, or None.
    """


class DatabaseError(Error):
    """The connection failed, or the server failed during a statement. A retry may succeed.

    Attributes
    ----------
    message
        What failed, usually as the server or libpq reported it.
    hint
        What to check before a retry, or None.
    """


class ClusteringWarning(UserWarning):
    """The result for an array or a frame is correct but probably unintended, such as all noise."""


class MissingExtraError(Error, ImportError):
    """A feature needs packages that were not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        from pgdbscan.common.extras import build_install_command  # Imported lazily, because it is slow.

        super().__init__(f'{feature} needs the "{extra}" extra', f"Run: {build_install_command(extra)}")
        self.args = feature, extra  # pickle passes args to this constructor.
