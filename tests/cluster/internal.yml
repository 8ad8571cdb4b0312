# Nothing leaves a test's network. Ports cannot be published from it, so tests use the head's own address.
networks:
  default:
    internal: true
services:
  head:
    ports: !reset []
  tensorboard:
    ports: !reset []
