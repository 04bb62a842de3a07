from tests.stores.conftest import any_bucket, azurite_url, proxy, sdk, watched  # noqa: F401
