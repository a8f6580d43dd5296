"""Scripts of raw Kafka requests, which `test_differential.py` plays to Apache Kafka and Tercet."""
