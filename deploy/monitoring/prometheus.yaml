rule_files: [alerts.yaml]
scrape_configs:
  - job_name: crossfade
    scrape_interval: 15s
    # Where http.tokens is set, a token with the monitor right:
    # authorization: {credentials_file: /etc/prometheus/crossfade-token}
    static_configs:
      - targets: ["127.0.0.1:8080"] # every tracker by its own address, not by a load balancer's
