"""Copies of a run's message, as a broker that delivers twice would make them."""


def publish_again(cluster, message, queue="celery", times=1):
    with cluster.app.connection_for_write() as connection:
        producer = connection.Producer()
        for _ in range(times):
            producer.publish(
                message.body,
                exchange="",
                routing_key=queue,
                headers=dict(message.headers),
                content_type=message.content_type,
                content_encoding=message.content_encoding,
                correlation_id=message.properties["correlation_id"],
                reply_to=message.properties.get("reply_to"),
            )
