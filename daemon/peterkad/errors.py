"""Mistakes that a user can mend. The command line prints them as one plain line."""


class UserError(Exception):
    """Bad usage, config or file."""

    exit_status = 2


class ServiceError(UserError):
    """The input was fine but the job could not be done: a port in use, a daemon that does not answer."""

    exit_status = 1
