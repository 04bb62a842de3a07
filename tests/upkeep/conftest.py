from tests.stores.conftest import any_bucket, proxy, sdk, watched  # noqa: F401
