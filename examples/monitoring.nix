# Prometheus and Grafana on the box itself. They get 0sim's metrics, alert rules
# and dashboard. Both stay on loopback: use `ssh -L 3000:localhost:3000`.
{
  services = {
    zerosim = {
      enable = true;
      metrics.enable = true;
    };

    prometheus = {
      enable = true;
      listenAddress = "127.0.0.1";
    };

    grafana = {
      enable = true;
      # Make these two files first, so that only the grafana user can read them.
      settings.security = {
        admin_password = "$__file{/var/lib/secrets/grafana-password}";
        secret_key = "$__file{/var/lib/secrets/grafana-key}";
      };
      provision.datasources.settings.datasources = [
        {
          name = "Prometheus";
          type = "prometheus";
          url = "http://127.0.0.1:9090";
        }
      ];
    };
  };
}
