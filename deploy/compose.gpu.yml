# Gives the learner a GPU: docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up -d
services:
  learner:
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
