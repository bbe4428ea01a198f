"""Creates the MQTT sink from the `mqtt` settings."""

from gpuward.config import Settings
from gpuward.outputs.outbox import DurableOutbox
from gpuward.outputs.output import Output
from gpuward.util.tls import TlsFiles


def create(settings: Settings) -> Output | None:
    mqtt = settings.mqtt
    if mqtt.url is None:
        return None
    from gpuward.outputs.mqtt.sink import Broker, MqttSink

    tls = TlsFiles(mqtt.ca_file, mqtt.cert_file, mqtt.key_file)
    broker = Broker(
        mqtt.url, mqtt.version, mqtt.username, mqtt.username_file, mqtt.password_file, tls
    )
    broker.login()  # So that a bad file stops the start.
    return MqttSink(broker, mqtt.topic_prefix, settings.node, DurableOutbox(mqtt.outbox_size))
