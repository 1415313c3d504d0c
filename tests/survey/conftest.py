import pytest
from accounting_kit import Past


@pytest.fixture
def past(tmp_path):
    return Past(tmp_path)
