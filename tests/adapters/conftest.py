import pytest

from tests.adapters import brokers


def _broker(kind):
    @pytest.fixture
    def one(request):
        with kind(request.getfixturevalue(f"{kind.server}_url")) as made:
            yield made

    return one


@pytest.fixture(params=brokers.ALL)
def broker(request):
    kind = brokers.ALL[request.param]
    with kind(request.getfixturevalue(f"{kind.server}_url")) as made:
        yield made


standard = _broker(brokers.Sqs)
fifo = _broker(brokers.SqsFifo)
rabbit = _broker(brokers.RabbitMq)
stream = _broker(brokers.RedisStreams)
jetstream = _broker(brokers.Nats)
topic = _broker(brokers.Kafka)
