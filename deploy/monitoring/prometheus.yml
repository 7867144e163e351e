# For the Compose cluster. Give each further cluster a job of its own.
global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: rowcall
    dns_sd_configs:
      - names: [shard-0, shard-1, shard-2, gateway]
        type: A
        port: 7401
        refresh_interval: 10s
