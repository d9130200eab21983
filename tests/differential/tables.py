"""Parametrised rows whose ids spell them out."""

import pytest


def cases(*rows):
    return [pytest.param(*row, id="-".join(map(str, row)).translate(str.maketrans("", "", " '{}"))) for row in rows]
