# Adds a second replica of each shard, Prometheus on 127.0.0.1:9090 and Grafana on 127.0.0.1:3000.
#
#   docker compose -f compose.yaml -f compose.production.yaml up --build

x-replicated: &replicated
  deploy:
    replicas: 2

services:
  shard-0: *replicated
  shard-1: *replicated
  shard-2: *replicated

  prometheus:
    image: docker.io/prom/prometheus:v2.53.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: docker.io/grafana/grafana:11.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/rowcall.json
    volumes:
      - ../monitoring/grafana-datasource.yml:/etc/grafana/provisioning/datasources/rowcall.yml:ro
      - ../monitoring/dashboard.json:/etc/grafana/rowcall.json:ro

volumes:
  prometheus:
