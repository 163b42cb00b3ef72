# Talos. Not run.
host: {systemd: false}
# KubePrism, which every machine has unless it is turned off.
apiServer: {host: localhost, port: 7445}
