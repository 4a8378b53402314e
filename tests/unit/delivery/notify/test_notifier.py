"""The validation of `[[notify]]` settings."""

import pytest

from cacheledger.common.errors import InputError

URL_SECRET = "s3cretT0kenInThePath"


@pytest.mark.parametrize(
    ("entry", "expected_error"),
    [
        (f'url_env = "slack://a/b/{URL_SECRET}"', "name of an environment variable"),
        ('url_env = "A"\n[[notify]]\nurl_env = "A"', "line 6: an earlier channel"),
        ('url_env = "A"\ntenant = []', "tenant"),
    ],
)
def test_job_rejects_invalid_channel_without_exposing_url(project, entry, expected_error):
    project.write_settings(f"[[notify]]\n{entry}")

    with pytest.raises(InputError, match=expected_error) as error:
        project.create_job()

    assert URL_SECRET not in str(error.value)
