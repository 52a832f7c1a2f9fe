"""Chronos-Bolt."""

from trtmc.discovery import ConfigFiles


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    return ("forecasting",) if files.architectures == ("ChronosBoltModelForForecasting",) else ()
