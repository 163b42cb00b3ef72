apiVersion: berth/v1
kind: Config
topologyManagerPolicy: restricted
reservedSystemCPUs: 0,24
