import os

INSTALLED_APPS = ["shop"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
# PGHOST, PGPORT, PGUSER and PGPASSWORD say where the database is.
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
}

CLAIMCHECK_STORE = os.environ["CLAIMCHECK_STORE"]
CELERY_BROKER_URL = os.environ["RABBITMQ_URL"]
CELERY_BROKER_TRANSPORT_OPTIONS = {"confirm_publish": True}
CELERY_TASK_DEFAULT_QUEUE = os.environ.get("SHOP_QUEUE", "shop")
