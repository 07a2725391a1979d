# Serves what zerosim-monitor writes. It starts neither Prometheus nor Grafana,
# and the settings for them do nothing unless the machine runs them.
{ config, lib, ... }:
let
  cfg = config.services.zerosim;
  inherit (cfg.metrics) listenAddress port openFirewall;
in
{
  config = lib.mkIf (cfg.enable && cfg.metrics.enable) {
    services.prometheus = {
      exporters.node = {
        enable = true;
        inherit listenAddress port openFirewall;
        extraFlags = [ "--collector.textfile.directory=/run/zerosim/metrics" ];
      };

      ruleFiles = [ "${cfg.package}/share/0sim/alerts.yml" ];
      scrapeConfigs = [
        {
          job_name = "zerosim";
          static_configs = [ { targets = [ "${listenAddress}:${toString port}" ]; } ];
        }
      ];
    };

    services.grafana.provision = lib.mkIf config.services.grafana.enable {
      enable = true;
      dashboards.settings.providers = [
        {
          name = "0sim";
          options.path = "${cfg.package}/share/0sim";
        }
      ];
    };
  };
}
